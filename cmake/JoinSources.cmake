# With OPDOCK_JOIN_SOURCES, the sources of one folder are compiled as one, which halves the time of a
# first build: most of it goes to the standard headers.

# Their private names recur in a neighbour.
set(apart
  core/eager/selection.cpp core/plans/run.cpp core/streams/analysis/loops.cpp core/streams/push/stage_plan.cpp
  core/ops/binary.cpp core/ops/recurrent.cpp core/ops/slice.cpp core/ops/unary.cpp
  hosts/python/native/block.cpp hosts/python/native/operator.cpp hosts/python/native/samples.cpp
  plugins/onnx/ops/detection.cpp plugins/onnx/ops/einsum.cpp)

function(opdock_join_sources target)
  get_target_property(sources ${target} SOURCES)
  get_target_property(base ${target} SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${base} NORMALIZE)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
    cmake_path(GET name PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    if(NOT name IN_LIST apart)
      set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY UNITY_GROUP ${group})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

# The backends are left out: each of their kernels has its own `serial_ns`, `offers` and the like.
foreach(target IN ITEMS
    opdock opdock_registry opdock_reference opdock_nn opdock_onnx opdock_cli opdock_checker opdock_python
    cli_tests core_tests graph_tests linear_tests nn_tests onnx_tests operators_tests simd_tests)
  if(TARGET ${target})
    opdock_join_sources(${target})
  endif()
endforeach()
