find_package(nlohmann_json CONFIG REQUIRED)
find_package(Threads REQUIRED)

add_library(opdock SHARED)
add_library(opdock::opdock ALIAS opdock)

# A floor may include only those that come before it here; tests/structure/check sees to that.
function(opdock_add_floor folder)
  string(MAKE_C_IDENTIFIER opdock_core_${folder} target)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  add_library(${target} OBJECT ${ARGN})
  target_link_libraries(${target} PRIVATE opdock_registry nlohmann_json::nlohmann_json)
  target_compile_definitions(${target} PRIVATE OPDOCK_VERSION="${PROJECT_VERSION}")
  target_compile_options(${target} PRIVATE -fno-plt -fno-semantic-interposition)
  target_sources(opdock PRIVATE $<TARGET_OBJECTS:${target}>)
  set_property(GLOBAL APPEND PROPERTY OPDOCK_FLOORS ${folder})
  set_property(GLOBAL APPEND PROPERTY OPDOCK_CORE_TARGETS ${target})
endfunction()

opdock_add_floor(base file.cpp json.cpp text_table.cpp)
opdock_add_floor(memory allocator.cpp host_spaces.cpp leaves.cpp room.cpp storage.cpp stowage.cpp
  values.cpp)
opdock_add_floor(ops
  attention.cpp binary.cpp classes.cpp collectives.cpp conv.cpp detection.cpp einsum.cpp
  elementwise.cpp indexing.cpp losses.cpp matmul.cpp movement.cpp norm.cpp optimizers.cpp parts.cpp
  patterns.cpp pool.cpp quantize.cpp quantized_products.cpp random.cpp recurrent.cpp reduce.cpp
  resize.cpp rules.cpp signal.cpp slice.cpp standard.cpp unary.cpp views.cpp)
opdock_add_floor(runtime
  context.cpp own_policy.cpp queue.cpp replays.cpp runtime.cpp site.cpp tracer.cpp world.cpp)
opdock_add_floor(reports explain.cpp profiler.cpp report.cpp)
opdock_add_floor(eager
  append.cpp call.cpp host_data.cpp launch.cpp numbers.cpp outputs.cpp picks.cpp selection.cpp
  sharing.cpp update.cpp)
opdock_add_floor(files safetensors.cpp)
opdock_add_floor(graph
  appending.cpp batching.cpp evaluate.cpp exactness.cpp graph.cpp instance.cpp lent_graph.cpp
  scales.cpp traced_graph.cpp
  passes/attention_idiom.cpp passes/choose_layouts.cpp passes/claims.cpp passes/drop_dead.cpp
  passes/fold_constants.cpp passes/fold_scales.cpp passes/fuse.cpp passes/push_slices.cpp
  passes/narrow_weights.cpp passes/quantized_idioms.cpp passes/rewrite_idioms.cpp)
opdock_add_floor(partitions
  assignment.cpp disk_cache.cpp operator.cpp partition.cpp pass.cpp subgraph.cpp)
opdock_add_floor(plans
  compiled.cpp decisions.cpp fallbacks.cpp folds.cpp lower.cpp patching.cpp place_concats.cpp
  placement.cpp restoring.cpp reuse_memory.cpp run.cpp templates.cpp)
opdock_add_floor(gradients
  backward.cpp call_entry.cpp host_call.cpp part.cpp propagate.cpp sum.cpp tape.cpp tape_entry.cpp)
opdock_add_floor(tracing guard.cpp open_trace.cpp segment.cpp size_tracer.cpp trace.cpp)
opdock_add_floor(blocks
  block.cpp block_trace.cpp capture.cpp dependencies.cpp describe.cpp extras.cpp hooks.cpp
  hybrid.cpp hybrid_tracing.cpp members.cpp parameters.cpp planned_backward.cpp planned_segment.cpp
  ports.cpp summary.cpp trace_cache.cpp)
opdock_add_floor(data collate.cpp epoch.cpp loader.cpp order.cpp)
opdock_add_floor(training checkpoint.cpp clipping.cpp optimizer.cpp ranks.cpp trainer.cpp weights.cpp)
opdock_add_floor(streams/push
  batches.cpp crowd.cpp fingerprint.cpp handle.cpp progress.cpp settling.cpp signal.cpp
  stage_plan.cpp state.cpp stream.cpp)
opdock_add_floor(streams/analysis
  automatic_state.cpp blueprint.cpp build.cpp explicit_state.cpp fingerprinting.cpp framing_idioms.cpp
  hoisting.cpp idioms.cpp loops.cpp position_idioms.cpp request.cpp running_sum.cpp splitting.cpp
  timeline.cpp timing.cpp windowed_attention.cpp)
opdock_add_floor(api
  blocks.cpp export.cpp files.cpp gradients.cpp loaders.cpp plugins.cpp runtimes.cpp sizes.cpp
  streams.cpp table.cpp tensors.cpp trainers.cpp)

target_link_libraries(opdock
  PUBLIC opdock::abi
  PRIVATE opdock_registry Threads::Threads)
set_target_properties(opdock PROPERTIES SOVERSION 1)
# Bound symbolically, two copies of the library in one process never call into each other.
target_link_options(opdock PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/libopdock.map
  LINKER:-Bsymbolic
  LINKER:--gc-sections
  LINKER:-z,defs
  LINKER:-z,nodelete)
