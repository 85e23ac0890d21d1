// The part of CUDA's language that the kernels use, for an ordinary compiler. See grid.cpp.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

#include "cuda_runtime_api.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
// One block runs at a time.
#define __shared__ static

struct dim3 {
  explicit dim3(unsigned width = 1, unsigned height = 1) : x(width), y(height) {}
  unsigned x, y;
};

inline dim3 threadIdx, blockIdx, gridDim;

namespace emulation {

// These two run on the device.
void meet_at_barrier();
uint64_t swap_in_warp(uint64_t bits, int lane_mask);

// Runs every thread of a grid. False if the threads of a block disagree on a barrier or a shuffle.
bool run_grid(dim3 grid, dim3 block, const std::function<void()>& thread);

cudaError_t enqueue_kernel(cudaStream_t stream, dim3 grid, dim3 block,
                           std::function<void()> thread);
// A call of cuBLAS, cuDNN or CUB. A handle that has joined a capture serves no other stream until
// that ends.
cudaError_t enqueue_library_call(cudaStream_t stream, std::function<void()> work,
                                 const void* handle = nullptr);

}  // namespace emulation

inline void __syncthreads() { emulation::meet_at_barrier(); }

template <class T>
T __shfl_xor_sync(unsigned /*whole warp*/, T value, int lane_mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulation::swap_in_warp(bits, lane_mask);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class Job>
cudaError_t cudaLaunchKernel(void (*kernel)(const Job&), dim3 grid, dim3 block, void** arguments,
                             size_t /*shared bytes*/, cudaStream_t stream) {
  return emulation::enqueue_kernel(
      stream, grid, block, [kernel, job = *static_cast<Job*>(arguments[0])] { kernel(job); });
}
