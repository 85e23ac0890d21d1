# ThreadSanitizer's operator new cannot be replaced.
if(NOT TARGET opdock_onnx OR OPDOCK_SANITIZE MATCHES thread)
  return()
endif()

opdock_add_tests(faults arguments_test.cpp fallible.cpp injector.cpp scenarios_test.cpp stock.cpp)
target_link_libraries(faults_tests PRIVATE opdock_onnx_writer ${CMAKE_DL_LIBS})
target_compile_definitions(faults_tests PRIVATE
  BUNDLED_PLUGINS="${OPDOCK_PLUGIN_DIRECTORY}" TEST_PLUGINS="${PROJECT_BINARY_DIR}/test-plugins")
# Under a sanitizer each run takes so long that a scenario gets an even sample of its faults.
target_compile_definitions(faults_tests PRIVATE
  MOST_FAULTS=$<IF:${is_sanitized},60,100000>)
add_dependencies(faults_tests
  opdock_acme opdock_late opdock_nn opdock_npu opdock_onnx opdock_panels opdock_reference)
# A sanitizer calls malloc before it has started. It also knows the dynamic loader's memory by
# malloc's caller, so ours must end in a tail call.
set_source_files_properties(injector.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-sanitize=all;-O2;-foptimize-sibling-calls")
# As in C, the fields that a definition leaves out are zero.
set_source_files_properties(stock.cpp PROPERTIES
  COMPILE_OPTIONS -Wno-missing-field-initializers)
