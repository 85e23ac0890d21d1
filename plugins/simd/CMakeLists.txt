find_package(hwy CONFIG QUIET)
if(NOT hwy_FOUND)
  opdock_skip_plugin(simd "Highway (libhwy-dev)")
  return()
endif()

opdock_add_plugin(simd plugin.cpp
  engine/assembly.cpp engine/copy.cpp engine/map.cpp engine/nest.cpp engine/program.cpp
  engine/reduction.cpp engine/walk.cpp
  kernels/elementwise.cpp kernels/gather.cpp kernels/movement.cpp kernels/reductions.cpp
  kernels/chain.cpp kernels/nonzero.cpp kernels/random.cpp kernels/scatter.cpp kernels/softmax.cpp
  kernels/resize.cpp kernels/steps.cpp rows/resample.cpp
  rows/arithmetic.cpp rows/conversion.cpp rows/fold.cpp rows/philox.cpp rows/tile_copy.cpp
  rows/plain.cpp rows/transcendental.cpp)
set_target_properties(opdock_simd PROPERTIES UNITY_BUILD OFF)
target_link_libraries(opdock_simd PRIVATE hwy::hwy)
# That leaves AVX-512, AVX2 and the baseline; on Arm, NEON. SSSE3 and SSE4 would each be one more
# copy of every kernel, and the kernels keep vectors in arrays, which sizeless SVE types forbid.
target_compile_definitions(opdock_simd PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
# Otherwise a loop that chooses between floats is not vectorized.
set_source_files_properties(rows/conversion.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
add_subdirectory(layers)
add_subdirectory(linear)
add_subdirectory(recurrent)
add_subdirectory(thin)
add_subdirectory(training)
add_subdirectory(transformers)
