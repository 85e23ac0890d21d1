# These tests pin both CPU backends, so they need both.
if(NOT TARGET opdock_simd OR NOT TARGET opdock_onednn)
  return()
endif()
find_package(hwy CONFIG REQUIRED)

opdock_add_tests(linear
  cases_test.cpp draw.cpp layers_test.cpp model.cpp onednn_test.cpp properties_test.cpp ring_test.cpp)
target_link_libraries(linear_tests PRIVATE hwy::hwy)
add_dependencies(linear_tests opdock_simd opdock_onednn opdock_pool opdock_reference)
set_source_files_properties(model.cpp PROPERTIES COMPILE_OPTIONS -O2)
