# A host in C, against the installed opdock::embedded.
cmake_minimum_required(VERSION 3.25)
project(host LANGUAGES C)

find_package(opdock REQUIRED)
add_executable(host ../../../samples/block.c)
target_link_libraries(host PRIVATE opdock::embedded)
