if(NOT TARGET opdock_onnx)
  return()
endif()

# libopdock does not export its reader of policies.
set(policy_reader ${PROJECT_SOURCE_DIR}/registry/policy_reader.cpp)
add_library(opdock_fuzz_targets STATIC
  npy.cpp onnx.cpp policy.cpp safetensors.cpp state.cpp target.cpp
  ${policy_reader} ${PROJECT_SOURCE_DIR}/registry/spelling.cpp)
find_package(Boost 1.74 CONFIG REQUIRED)
target_include_directories(opdock_fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(opdock_fuzz_targets PRIVATE OPDOCK_PLUGINS="${OPDOCK_PLUGIN_DIRECTORY}")
target_link_libraries(opdock_fuzz_targets
  PUBLIC opdock_test_support
  PRIVATE opdock_npy opdock_onnx_writer Boost::headers opdock_toml)
add_dependencies(opdock_fuzz_targets opdock_onnx opdock_reference)
if(TARGET opdock_simd)
  add_dependencies(opdock_fuzz_targets opdock_simd)
endif()

opdock_add_tests(fuzz findings_test.cpp)
target_link_libraries(fuzz_tests PRIVATE opdock_fuzz_targets)
target_compile_definitions(fuzz_tests PRIVATE FINDINGS="${CMAKE_CURRENT_SOURCE_DIR}/findings")

# Every build compiles this, so that it stays in order.
add_library(opdock_fuzzer_entry OBJECT fuzzer.cpp mutate.cpp)
target_include_directories(opdock_fuzzer_entry SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(opdock_fuzzer_entry PUBLIC opdock_fuzz_targets)

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR NOT OPDOCK_SANITIZE MATCHES address)
  return()
endif()

# -fsanitize=fuzzer would link libstdc++ ahead of the sanitizers' library, which must come first.
execute_process(
  COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a
  OUTPUT_VARIABLE libfuzzer OUTPUT_STRIP_TRAILING_WHITESPACE)
add_executable(fuzzer)
target_link_libraries(fuzzer PRIVATE opdock_fuzzer_entry ${libfuzzer})
# The readers in libopdock and the plugin report to it.
set_target_properties(fuzzer PROPERTIES ENABLE_EXPORTS ON)

# Only the readers report their coverage, so that libFuzzer explores them and not the kernels.
foreach(target IN ITEMS core_base core_files core_streams_push onnx npy)
  target_compile_options(opdock_${target} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
set_property(SOURCE ${policy_reader} TARGET_DIRECTORY opdock_registry
  APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
set_property(SOURCE ${policy_reader} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
