find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(NOT PROTOZERO_INCLUDE_DIR)
  opdock_skip_plugin(onnx "protozero (libprotozero-dev)")
  return()
endif()

opdock_add_plugin(onnx
  angles.cpp compile.cpp datum.cpp describe.cpp device.cpp folding.cpp functions.cpp names.cpp node_call.cpp
  node_reader.cpp order.cpp parameters.cpp plugin.cpp precision.cpp program.cpp scope.cpp
  section.cpp steering.cpp training.cpp
  file/input_file.cpp file/model.cpp file/model_file.cpp file/other_formats.cpp file/weights.cpp
  ops/activation.cpp ops/attention.cpp ops/control.cpp ops/indexing.cpp
  ops/detection.cpp ops/integer_products.cpp ops/pool.cpp ops/random.cpp
  ops/losses.cpp ops/patterns.cpp ops/quantize.cpp ops/sampling.cpp ops/sequence.cpp ops/signal.cpp
  ops/constant.cpp ops/elementwise.cpp ops/host.cpp ops/linear.cpp ops/movement.cpp ops/norm.cpp
  ops/lattice.cpp ops/recurrent.cpp ops/resize.cpp ops/scatter.cpp
  ops/fused.cpp ops/fused_attention.cpp ops/qlinear.cpp
  ops/reduce.cpp ops/registered.cpp ops/shape.cpp ops/table.cpp)
target_sources(opdock_onnx PRIVATE
  export/open_axes.cpp export/size_pattern.cpp export/draft.cpp export/elementwise.cpp
  export/encode.cpp export/layers.cpp export/movement.cpp export/reduce.cpp
  export/registered.cpp export/save.cpp export/survey.cpp export/table.cpp)
target_include_directories(opdock_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(opdock_onnx PRIVATE opdock_os)
