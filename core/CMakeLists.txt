find_package(nlohmann_json CONFIG REQUIRED)
find_package(Threads REQUIRED)

# What runs on every call. It is linked first, so its copies of inline functions are the ones kept.
set(hot_sources
  allocator.cpp
  append.cpp
  call.cpp
  context.cpp
  execute.cpp
  launch.cpp
  perform.cpp
  room.cpp
  storage.cpp
  update.cpp
  values.cpp
  api/blocks.cpp
  api/table.cpp
  api/tensors.cpp
  blocks/block.cpp
  data/order.cpp
  graph/guard.cpp
  graph/hybrid.cpp
  graph/run.cpp
  streams/progress.cpp
  streams/routine.cpp
  streams/stream.cpp)
set(other_sources
  host_data.cpp
  host_spaces.cpp
  numbers.cpp
  profiler.cpp
  queue.cpp
  record.cpp
  replays.cpp
  report.cpp
  runtime.cpp
  table.cpp
  world.cpp
  api/export.cpp
  api/files.cpp
  api/gradients.cpp
  api/loaders.cpp
  api/plugins.cpp
  api/runtimes.cpp
  api/streams.cpp
  api/trainers.cpp
  blocks/hooks.cpp
  blocks/leaves.cpp
  blocks/members.cpp
  blocks/parameters.cpp
  blocks/ports.cpp
  blocks/summary.cpp
  data/collate.cpp
  data/epoch.cpp
  data/loader.cpp
  files/file.cpp
  files/json.cpp
  files/safetensors.cpp
  gradients/backward.cpp
  gradients/call_step.cpp
  gradients/part.cpp
  gradients/planned.cpp
  gradients/propagate.cpp
  gradients/step.cpp
  gradients/sum.cpp
  gradients/tape.cpp
  graph/capture.cpp
  graph/compile.cpp
  graph/describe.cpp
  graph/evaluate.cpp
  graph/extras.cpp
  graph/folds.cpp
  graph/graph.cpp
  graph/lower.cpp
  graph/placement.cpp
  graph/scales.cpp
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
  ops/resize.cpp
  ops/rules.cpp
  ops/slice.cpp
  ops/standard.cpp
  ops/unary.cpp
  ops/views.cpp
  streams/automatic_state.cpp
  streams/build.cpp
  streams/explicit_state.cpp
  streams/fingerprint.cpp
  streams/idioms.cpp
  streams/loops.cpp
  streams/request.cpp
  streams/running_sum.cpp
  streams/settling.cpp
  streams/signal.cpp
  streams/splitting.cpp
  streams/state.cpp
  streams/timeline.cpp
  streams/timing.cpp
  training/checkpoint.cpp
  training/optimizer.cpp
  training/ranks.cpp
  training/trainer.cpp
  training/weights.cpp)
add_library(opdock SHARED ${hot_sources} ${other_sources})
opdock_optimize_for_size(${other_sources})
set_property(SOURCE streams/fingerprint.cpp APPEND PROPERTY
  COMPILE_DEFINITIONS OPDOCK_VERSION="${PROJECT_VERSION}")
add_library(opdock::opdock ALIAS opdock)
target_link_libraries(opdock
  PUBLIC opdock::abi
  PRIVATE opdock_registry nlohmann_json::nlohmann_json Threads::Threads)
set_target_properties(opdock PROPERTIES SOVERSION 1)
# Bound symbolically, two copies of the library in one process never call into each other.
target_link_options(opdock PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/libopdock.map
  LINKER:-Bsymbolic
  LINKER:--gc-sections
  LINKER:-z,defs
  LINKER:-z,nodelete)
target_compile_options(opdock PRIVATE -fno-plt -fno-semantic-interposition)
