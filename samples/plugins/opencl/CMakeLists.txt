cmake_minimum_required(VERSION 3.25)
project(opencl LANGUAGES CXX)

find_package(opdock 1.0 REQUIRED)
find_package(OpenCL REQUIRED)
opdock_add_plugin(opencl kernels.cpp plugin.cpp)
target_link_libraries(opdock_opencl PRIVATE OpenCL::OpenCL)
