if(NOT TARGET opdock_onnx)
  return()
endif()

set(libfuzzer OFF)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND OPDOCK_SANITIZE MATCHES address)
  set(libfuzzer ON)
endif()

# Only the readers report their coverage, so that libFuzzer explores them and not the kernels.
function(opdock_guide_fuzzer target pattern)
  get_target_property(sources ${target} SOURCES)
  get_target_property(folder ${target} SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX ${pattern})
  list(FILTER sources EXCLUDE REGEX ^export/)
  list(TRANSFORM sources PREPEND ${folder}/)
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target}
    APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link -O1)
endfunction()

if(libfuzzer)
  opdock_guide_fuzzer(opdock "^(files/|streams/state)")
  opdock_guide_fuzzer(opdock_registry "^policy")
  opdock_guide_fuzzer(opdock_onnx ".")
  opdock_guide_fuzzer(opdock_npy ".")
endif()
