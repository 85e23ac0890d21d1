find_package(nlohmann_json CONFIG REQUIRED)
find_package(Threads REQUIRED)

# What runs on every call. It is linked first, so its copies of inline functions are the ones kept.
set(hot_sources
  memory/allocator.cpp
  eager/append.cpp
  eager/call.cpp
  runtime/context.cpp
  eager/selection.cpp
  eager/launch.cpp
  gradients/host_call.cpp
  memory/room.cpp
  memory/storage.cpp
  eager/update.cpp
  memory/values.cpp
  api/blocks.cpp
  api/table.cpp
  api/tensors.cpp
  blocks/block.cpp
  data/order.cpp
  tracing/guard.cpp
  blocks/hybrid.cpp
  plans/run.cpp
  streams/push/progress.cpp
  streams/push/stage_plan.cpp
  streams/push/stream.cpp)
set(other_sources
  eager/host_data.cpp
  memory/host_spaces.cpp
  eager/numbers.cpp
  reports/profiler.cpp
  runtime/queue.cpp
  reports/explain.cpp
  runtime/replays.cpp
  reports/report.cpp
  runtime/runtime.cpp
  base/text_table.cpp
  runtime/world.cpp
  api/export.cpp
  api/files.cpp
  api/gradients.cpp
  api/loaders.cpp
  api/plugins.cpp
  api/runtimes.cpp
  api/streams.cpp
  api/trainers.cpp
  blocks/hooks.cpp
  memory/leaves.cpp
  blocks/members.cpp
  blocks/parameters.cpp
  blocks/ports.cpp
  blocks/summary.cpp
  data/collate.cpp
  data/epoch.cpp
  data/loader.cpp
  base/file.cpp
  base/json.cpp
  files/safetensors.cpp
  gradients/backward.cpp
  gradients/call_entry.cpp
  gradients/part.cpp
  blocks/planned_backward.cpp
  gradients/propagate.cpp
  gradients/tape_entry.cpp
  gradients/sum.cpp
  gradients/tape.cpp
  blocks/capture.cpp
  plans/compiled.cpp
  blocks/describe.cpp
  graph/evaluate.cpp
  blocks/extras.cpp
  plans/folds.cpp
  graph/graph.cpp
  plans/lower.cpp
  plans/placement.cpp
  graph/scales.cpp
  tracing/trace.cpp
  graph/passes/choose_layouts.cpp
  graph/passes/claims.cpp
  graph/passes/drop_dead.cpp
  graph/passes/fold_constants.cpp
  graph/passes/fold_scales.cpp
  graph/passes/fuse.cpp
  plans/place_concats.cpp
  graph/passes/push_slices.cpp
  plans/reuse_memory.cpp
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
  streams/analysis/automatic_state.cpp
  streams/analysis/build.cpp
  streams/analysis/explicit_state.cpp
  streams/push/fingerprint.cpp
  streams/analysis/idioms.cpp
  streams/analysis/loops.cpp
  streams/analysis/request.cpp
  streams/analysis/running_sum.cpp
  streams/push/settling.cpp
  streams/push/signal.cpp
  streams/analysis/splitting.cpp
  streams/push/state.cpp
  streams/analysis/timeline.cpp
  streams/analysis/timing.cpp
  training/checkpoint.cpp
  training/optimizer.cpp
  training/ranks.cpp
  training/trainer.cpp
  training/weights.cpp)
add_library(opdock SHARED ${hot_sources} ${other_sources})
opdock_optimize_for_size(${other_sources})
set_property(SOURCE streams/push/fingerprint.cpp APPEND PROPERTY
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
