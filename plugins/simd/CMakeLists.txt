find_path(HWY_INCLUDE_DIR hwy/highway.h)
if(NOT HWY_INCLUDE_DIR)
  opdock_skip_plugin(simd "Highway (libhwy-dev)")
  return()
endif()

# Highway compiles each of these once for every target, by including it again.
add_library(opdock_simd_micro OBJECT
  micro/arithmetic.cpp micro/batch_norm.cpp micro/cells.cpp micro/conversion.cpp micro/depthwise.cpp
  micro/gemm.cpp micro/narrow.cpp micro/norm.cpp micro/quantize.cpp micro/words.cpp
  micro/philox.cpp micro/plain.cpp micro/pool_gradient.cpp
  micro/reduce.cpp micro/resample.cpp micro/sweep.cpp micro/rectangle_copy.cpp micro/training.cpp
  micro/transcendental.cpp micro/winograd.cpp micro/along_time.cpp micro/targets.cpp)
set_target_properties(opdock_simd_micro PROPERTIES UNITY_BUILD OFF)
target_link_libraries(opdock_simd_micro PUBLIC opdock_os)
target_include_directories(opdock_simd_micro SYSTEM PUBLIC ${HWY_INCLUDE_DIR})
target_compile_options(opdock_simd_micro PRIVATE ${OPDOCK_HOT_OPTIONS})
# That leaves AVX-512, AVX2 and the baseline; on Arm, NEON. SSSE3 and SSE4 would each be one more
# copy of every kernel, and the kernels keep vectors in arrays, which sizeless SVE types forbid.
target_compile_definitions(opdock_simd_micro PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
# Otherwise a loop that chooses between floats is not vectorized.
set_source_files_properties(micro/conversion.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# GCC would rewrite the micro-kernels' indices into more pointers than there are registers.
set_source_files_properties(micro/gemm.cpp micro/words.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fno-ivopts;-fno-tree-scev-cprop>")

add_library(opdock_simd_engines OBJECT
  gemm/direct.cpp gemm/epilogue.cpp gemm/packed.cpp gemm/panels.cpp gemm/product.cpp gemm/rows.cpp
  gemm/script.cpp gemm/strategy.cpp gemm/windows.cpp loops/assembly.cpp loops/copy.cpp loops/map.cpp
  loops/nest.cpp loops/program.cpp loops/reduction.cpp loops/steps.cpp loops/walk.cpp
  ops/fourier/real.cpp ops/fourier/transform.cpp)
target_link_libraries(opdock_simd_engines PUBLIC opdock::abi)
target_compile_options(opdock_simd_engines PRIVATE ${OPDOCK_HOT_OPTIONS})
set_target_properties(opdock_simd_engines PROPERTIES UNITY_BUILD_BATCH_SIZE 10)

opdock_add_plugin(simd plugin.cpp
  fusion/chains.cpp fusion/convolutions.cpp fusion/epilogues.cpp fusion/quantized.cpp
  fusion/line_sums.cpp fusion/transformers.cpp
  ops/attention/few_queries.cpp ops/attention/fused.cpp ops/attention/heads.cpp
  ops/attention/strips.cpp ops/ranges.cpp ops/suppression.cpp ops/topk.cpp
  ops/batch_norm.cpp ops/chain.cpp ops/channelwise.cpp ops/cross_entropy.cpp
  ops/elementwise.cpp ops/gather.cpp ops/max_pool_gradient.cpp ops/movement.cpp ops/nonzero.cpp
  ops/norm.cpp ops/optimizers.cpp ops/random.cpp ops/recurrent.cpp ops/reductions.cpp ops/resize.cpp
  ops/scatter.cpp ops/softmax.cpp ops/conv/direct.cpp ops/conv/fused.cpp ops/conv/layer.cpp
  ops/conv/panels.cpp ops/conv/separable.cpp ops/conv/slabs.cpp ops/conv/sliding.cpp
  ops/conv/thin.cpp ops/conv/weight_gradient.cpp ops/conv/winograd.cpp ops/conv/winograd_weights.cpp
  ops/matmul/matmul.cpp ops/matmul/packed.cpp ops/matmul/panels.cpp ops/matmul/tiles.cpp
  ops/quantized/byte_steps.cpp ops/quantized/conversions.cpp ops/quantized/narrow.cpp
  ops/quantized/product.cpp ops/quantized/windows.cpp ops/quantized/word_panels.cpp
  ops/quantized/words.cpp
  ops/conv/along_time.cpp)
target_link_libraries(opdock_simd PRIVATE opdock_simd_engines opdock_simd_micro)

# The sanitizers' trees are not optimized, but kernels need to be.
if(OPDOCK_SANITIZE)
  target_compile_options(opdock_simd_engines PUBLIC -O1)
  # Checking each reference would keep Highway's vectors in memory.
  target_compile_options(opdock_simd_micro PRIVATE
    -O1 -fno-sanitize=alignment,null,object-size,vptr -Wno-pass-failed)
  set_source_files_properties(micro/arithmetic.cpp micro/reduce.cpp micro/rectangle_copy.cpp
    micro/transcendental.cpp PROPERTIES
    COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/micro/unforced_inlining.hpp")
endif()
