opdock_add_tests(core
  api/c_abi_test.cpp
  blocks/block_test.cpp blocks/hook_test.cpp blocks/parameter_test.cpp
  data/data_test.cpp
  eager/append_test.cpp eager/operator_test.cpp eager/packed_test.cpp eager/view_test.cpp
  files/safetensors_test.cpp
  gradients/gradient_test.cpp
  memory/host_space_test.cpp memory/layout_test.cpp memory/memory_test.cpp memory/tensor_test.cpp
  plans/device_plan_test.cpp
  reports/profiler_test.cpp
  runtime/cancel_test.cpp runtime/device_test.cpp
  training/trainer_test.cpp)
# These use whichever backends have been built.
opdock_add_tests(graph
  blocks/hybridize_test.cpp graph/fusion_test.cpp graph/passes_test.cpp graph/random_test.cpp
  partitions/partition_test.cpp plans/open_sizes_test.cpp)

find_package(nlohmann_json CONFIG REQUIRED)
target_link_libraries(core_tests PRIVATE nlohmann_json::nlohmann_json)
foreach(suite IN ITEMS core_tests graph_tests)
  target_compile_definitions(${suite} PRIVATE TEST_PLUGINS="${PROJECT_BINARY_DIR}/test-plugins")
  add_dependencies(${suite} opdock_late opdock_pool opdock_reference)
endforeach()
