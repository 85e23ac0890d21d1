cmake_minimum_required(VERSION 3.25)
project(panels LANGUAGES CXX)

find_package(opdock 1.0 REQUIRED)
opdock_add_plugin(panels panels.cpp)
target_compile_definitions(opdock_panels PRIVATE OD_TARGET_ABI=2)
