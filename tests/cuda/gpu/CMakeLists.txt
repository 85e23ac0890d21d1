# The top of the bundle's sources: it builds only the cuda plugin. See `run`.
cmake_minimum_required(VERSION 3.25)
project(opdock_cuda LANGUAGES C CXX)

include(cmake/Settings.cmake)
include(cmake/OpdockPlugin.cmake)
include_directories(plugins)
add_subdirectory(abi)
add_subdirectory(plugins/cuda)
