find_package(nlohmann_json CONFIG REQUIRED)
find_package(Threads REQUIRED)

opdock_add_tests(check check_test.cpp ../cli/command.cpp)
target_link_libraries(check_tests PRIVATE opdock_onnx_writer nlohmann_json::nlohmann_json)
target_compile_definitions(check_tests PRIVATE
  OPDOCK_COMMAND="$<TARGET_FILE:opdock_cli>"
  OPDOCK_IS_SANITIZED=${is_sanitized}
  OPDOCK_LATE="$<TARGET_FILE:opdock_late>"
  OPDOCK_FAULTY_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/faulty")
add_dependencies(check_tests opdock_cli opdock_late opdock_reference)

set(OPDOCK_PLUGIN_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/faulty)
foreach(fault IN ITEMS
    sound declines crash crash_on_load exit hang
    wrong_value second_offer nan declared_nan long_sum
    reversed_view overrun underrun gap padding input unwritten
    reads_output scratch race in_place allocation lock system_call prepare_leak
    own_operator gradient_rule backward fusion block pool
    upload_offset download_offset out_of_memory buffer_leak device_leak order queue_wait event)
  opdock_add_plugin(faulty_${fault} faulty.c)
  target_compile_definitions(opdock_faulty_${fault} PRIVATE FAULT="${fault}")
  target_compile_options(opdock_faulty_${fault} PRIVATE -O1)
  target_link_libraries(opdock_faulty_${fault} PRIVATE m Threads::Threads)
  add_dependencies(check_tests opdock_faulty_${fault})
endforeach()
opdock_add_plugin(forgetful forgetful.cpp)
add_dependencies(check_tests opdock_forgetful)
