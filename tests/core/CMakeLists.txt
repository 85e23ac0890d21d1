opdock_add_tests(core
  append_test.cpp
  block_test.cpp
  c_abi_test.cpp
  cancel_test.cpp
  data_test.cpp
  device_plan_test.cpp
  device_test.cpp
  dispatch_test.cpp
  gradient_test.cpp
  hook_test.cpp
  host_space_test.cpp
  layout_test.cpp
  loader_test.cpp
  memory_test.cpp
  operator_test.cpp
  parameter_test.cpp
  policy_test.cpp
  preparing_test.cpp
  profiler_test.cpp
  reload_test.cpp
  safetensors_test.cpp
  tensor_test.cpp
  trainer_test.cpp
  view_test.cpp)
find_package(nlohmann_json CONFIG REQUIRED)
target_link_libraries(core_tests PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(core_tests PRIVATE TEST_PLUGINS="${PROJECT_BINARY_DIR}/test-plugins")
add_dependencies(core_tests opdock_late opdock_future opdock_foreign opdock_pool opdock_reference)
