if(TARGET sample_ring)
  add_test(NAME Samples.CHostRunsItsBlock COMMAND sample_block)
  if(TARGET opdock_simd)
    add_test(NAME Samples.RingMatchesReferenceWithoutReorders COMMAND sample_ring)
  endif()
endif()

if(NOT TARGET opdock_onnx)
  return()
endif()

find_package(nlohmann_json CONFIG REQUIRED)

add_library(opdock_foreign_library MODULE foreign.c)
set_target_properties(opdock_foreign_library PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

opdock_add_tests(cli
  bench_test.cpp command.cpp models_test.cpp npy_test.cpp picture_test.cpp real_time_test.cpp
  reports_test.cpp run_test.cpp tune_test.cpp ${PROJECT_SOURCE_DIR}/hosts/cli/check/probes.cpp)
target_link_libraries(cli_tests PRIVATE opdock_npy opdock_onnx_writer nlohmann_json::nlohmann_json)
target_compile_definitions(cli_tests PRIVATE
  OPDOCK_COMMAND="$<TARGET_FILE:opdock_cli>"
  OPDOCK_FOREIGN_LIBRARY="$<TARGET_FILE:opdock_foreign_library>")
add_dependencies(cli_tests opdock_cli opdock_foreign_library opdock_onnx opdock_reference)
set(OPDOCK_PLUGIN_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
opdock_add_plugin(liar liar.cpp)
target_compile_definitions(cli_tests PRIVATE OPDOCK_LIAR="$<TARGET_FILE:opdock_liar>")
add_dependencies(cli_tests opdock_liar)
if(TARGET sample_model)
  target_compile_definitions(cli_tests PRIVATE OPDOCK_MODEL_SAMPLE="$<TARGET_FILE:sample_model>")
  add_dependencies(cli_tests sample_model)
endif()
