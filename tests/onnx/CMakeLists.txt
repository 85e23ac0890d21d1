if(NOT TARGET opdock_onnx)
  return()
endif()

add_library(opdock_onnx_writer STATIC writer.cpp)
target_include_directories(opdock_onnx_writer SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(opdock_onnx_writer PUBLIC opdock_test_support)

opdock_add_tests(onnx bad_models_test.cpp block_test.cpp export_test.cpp operators_test.cpp)
target_link_libraries(onnx_tests PRIVATE opdock_onnx_writer)
add_dependencies(onnx_tests opdock_onnx)
