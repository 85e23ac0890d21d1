find_package(hwy CONFIG QUIET)
if(NOT hwy_FOUND)
  opdock_skip_plugin(simd "Highway (libhwy-dev)")
  return()
endif()

opdock_add_plugin(simd plugin.cpp)
target_link_libraries(opdock_simd PRIVATE hwy::hwy)
add_subdirectory(linear)
