# The manual's C++ examples. tests/python/test_manual.py holds the pages to them, and runs the rest.
if(NOT TARGET opdock_onnx)
  return()
endif()

opdock_add_tests(manual examples_test.cpp)
add_dependencies(manual_tests opdock_nn opdock_onnx opdock_reference)
