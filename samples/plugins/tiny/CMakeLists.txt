cmake_minimum_required(VERSION 3.25)
project(tiny LANGUAGES C)

find_package(opdock 1.0 REQUIRED)
opdock_add_plugin(tiny tiny.c)
