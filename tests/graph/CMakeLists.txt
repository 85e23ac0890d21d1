opdock_add_tests(graph
  backends_test.cpp fusion_test.cpp hybridize_test.cpp passes_test.cpp random_test.cpp)
target_compile_definitions(graph_tests PRIVATE TEST_PLUGINS="${PROJECT_BINARY_DIR}/test-plugins")
add_dependencies(graph_tests opdock_late opdock_reference)
