cmake_minimum_required(VERSION 3.25)
project(tiny LANGUAGES C)

find_package(opdock 0.1 REQUIRED)
opdock_add_plugin(tiny tiny.c)
