cmake_minimum_required(VERSION 3.25)
project(acme LANGUAGES CXX)

find_package(opdock 1.0 REQUIRED)
opdock_add_plugin(acme acme.cpp)
