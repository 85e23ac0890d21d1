opdock_add_tests(registry
  dispatch_test.cpp fleet_test.cpp loader_test.cpp policy_test.cpp preparing_test.cpp reload_test.cpp)
target_compile_definitions(registry_tests PRIVATE TEST_PLUGINS="${PROJECT_BINARY_DIR}/test-plugins")
add_dependencies(registry_tests opdock_late opdock_future opdock_foreign opdock_pool opdock_reference)
