cmake_minimum_required(VERSION 3.25)
project(npu LANGUAGES CXX)

find_package(opdock 1.0 REQUIRED)
opdock_add_plugin(npu npu.cpp)
target_compile_definitions(opdock_npu PRIVATE OD_TARGET_ABI=2)
