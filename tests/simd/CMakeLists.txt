if(NOT TARGET opdock_simd)
  return()
endif()
find_package(hwy CONFIG REQUIRED)

opdock_add_tests(simd layouts_test.cpp math_test.cpp reductions_test.cpp)
target_link_libraries(simd_tests PRIVATE hwy::hwy)
add_dependencies(simd_tests opdock_simd opdock_reference)
add_dependencies(simd_tests opdock_pool)
