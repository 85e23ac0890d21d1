opdock_add_tests(core
  append_test.cpp
  block_test.cpp
  c_abi_test.cpp
  device_test.cpp
  dispatch_test.cpp
  layout_test.cpp
  loader_test.cpp
  memory_test.cpp
  operator_test.cpp
  policy_test.cpp
  tensor_test.cpp
  view_test.cpp)
target_compile_definitions(core_tests PRIVATE TEST_PLUGINS="${PROJECT_BINARY_DIR}/test-plugins")
add_dependencies(core_tests opdock_late opdock_future opdock_foreign opdock_reference)
