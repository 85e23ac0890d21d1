if(NOT TARGET opdock_onednn)
  return()
endif()

opdock_add_tests(onednn fusion_test.cpp kernels_test.cpp)
add_dependencies(onednn_tests opdock_onednn opdock_pool opdock_reference)
