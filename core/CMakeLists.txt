find_package(nlohmann_json CONFIG REQUIRED)
find_package(Threads REQUIRED)

add_library(opdock SHARED
  allocator.cpp
  append.cpp
  call.cpp
  context.cpp
  execute.cpp
  host_data.cpp
  host_spaces.cpp
  launch.cpp
  perform.cpp
  profiler.cpp
  queue.cpp
  record.cpp
  replays.cpp
  report.cpp
  room.cpp
  runtime.cpp
  storage.cpp
  table.cpp
  update.cpp
  values.cpp
  world.cpp
  api/blocks.cpp
  api/export.cpp
  api/files.cpp
  api/gradients.cpp
  api/loaders.cpp
  api/plugins.cpp
  api/runtimes.cpp
  api/table.cpp
  api/tensors.cpp
  api/trainers.cpp
  blocks/block.cpp
  blocks/hooks.cpp
  blocks/leaves.cpp
  blocks/parameters.cpp
  blocks/ports.cpp
  blocks/summary.cpp
  data/collate.cpp
  data/epoch.cpp
  data/loader.cpp
  data/order.cpp
  files/file.cpp
  files/json.cpp
  files/safetensors.cpp
  gradients/backward.cpp
  gradients/call_step.cpp
  gradients/planned.cpp
  gradients/propagate.cpp
  gradients/step.cpp
  gradients/tape.cpp
  graph/capture.cpp
  graph/compile.cpp
  graph/describe.cpp
  graph/evaluate.cpp
  graph/extras.cpp
  graph/folds.cpp
  graph/graph.cpp
  graph/guard.cpp
  graph/hybrid.cpp
  graph/lower.cpp
  graph/placement.cpp
  graph/run.cpp
  graph/trace.cpp
  graph/passes/choose_layouts.cpp
  graph/passes/claims.cpp
  graph/passes/drop_dead.cpp
  graph/passes/fold_constants.cpp
  graph/passes/fold_scales.cpp
  graph/passes/fuse.cpp
  graph/passes/place_concats.cpp
  graph/passes/push_slices.cpp
  graph/passes/reuse_memory.cpp
  ops/binary.cpp
  ops/collectives.cpp
  ops/conv.cpp
  ops/elementwise.cpp
  ops/indexing.cpp
  ops/losses.cpp
  ops/matmul.cpp
  ops/movement.cpp
  ops/norm.cpp
  ops/optimizers.cpp
  ops/parts.cpp
  ops/patterns.cpp
  ops/pool.cpp
  ops/random.cpp
  ops/recurrent.cpp
  ops/reduce.cpp
  ops/rules.cpp
  ops/slice.cpp
  ops/standard.cpp
  ops/unary.cpp
  ops/views.cpp
  training/checkpoint.cpp
  training/optimizer.cpp
  training/ranks.cpp
  training/trainer.cpp
  training/weights.cpp)
add_library(opdock::opdock ALIAS opdock)
target_link_libraries(opdock
  PUBLIC opdock::abi
  PRIVATE opdock_registry nlohmann_json::nlohmann_json Threads::Threads)
set_target_properties(opdock PROPERTIES SOVERSION 1)
# Bound symbolically, two copies of the library in one process never call into each other.
target_link_options(opdock PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/libopdock.map
  LINKER:-Bsymbolic
  LINKER:-z,defs
  LINKER:-z,nodelete)
target_compile_options(opdock PRIVATE -fno-plt -fno-semantic-interposition)
