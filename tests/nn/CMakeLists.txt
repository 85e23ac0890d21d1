# These tests name the kernels of both CPU backends, so they need both.
if(NOT TARGET opdock_simd OR NOT TARGET opdock_onednn)
  return()
endif()
find_package(hwy CONFIG REQUIRED)

opdock_add_tests(nn layers_test.cpp networks_test.cpp operators_test.cpp)
target_link_libraries(nn_tests PRIVATE hwy::hwy)
add_dependencies(nn_tests opdock_nn opdock_simd opdock_onednn opdock_pool opdock_reference)

if(TARGET sample_resnet)
  target_sources(nn_tests PRIVATE resnet_test.cpp)
  target_include_directories(nn_tests PRIVATE ${PROJECT_SOURCE_DIR}/samples)
  target_include_directories(nn_tests SYSTEM PRIVATE ${STB_INCLUDE_DIR})
  target_link_libraries(nn_tests PRIVATE ${STB_LIBRARY})
  target_compile_definitions(nn_tests PRIVATE SAMPLE_RESNET="$<TARGET_FILE:sample_resnet>")
  add_dependencies(nn_tests sample_resnet)
endif()

if(TARGET sample_train)
  add_test(NAME Samples.CppHostTrainsANetwork COMMAND sample_train)
endif()
