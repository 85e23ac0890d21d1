cmake_minimum_required(VERSION 3.25)
project(xnnpack LANGUAGES CXX)

find_package(opdock 1.0 REQUIRED)
find_library(XNNPACK_LIBRARY XNNPACK REQUIRED)
find_library(PTHREADPOOL_LIBRARY pthreadpool REQUIRED)

opdock_add_plugin(xnnpack plugin.cpp subgraph.cpp)
target_compile_definitions(opdock_xnnpack PRIVATE OD_TARGET_ABI=2)
target_link_libraries(opdock_xnnpack PRIVATE ${XNNPACK_LIBRARY} ${PTHREADPOOL_LIBRARY})
