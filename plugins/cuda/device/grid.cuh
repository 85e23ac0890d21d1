// Launching a kernel, and sharing its items among the threads.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

#include "cuda/device/jobs.hpp"

// A kernel's one argument, of which all threads read the same copy.
#ifdef __CUDACC__
#define OD_ARGUMENT(Job) const __grid_constant__ Job
#else
#define OD_ARGUMENT(Job) const Job&
#endif

namespace opdock::cuda {

// Enough to fill any GPU several times over. Kernels loop over what is left.
inline constexpr int64_t kMostBlocks = 8192;

inline dim3 grid_of(int64_t blocks, int splits = 1) {
  return dim3(static_cast<unsigned>(blocks < kMostBlocks ? blocks : kMostBlocks), splits);
}
inline dim3 grid_for_items(int64_t items) { return grid_of(groups_of(items, kThreads)); }

template <class Argument, class Job>
void start(void (*kernel)(Argument), dim3 grid, Stream stream, const Job& job) {
  static_assert(std::is_same_v<std::decay_t<Argument>, Job>);
  if (grid.x == 0) return;
  void* arguments[] = {const_cast<Job*>(&job)};
  check_status(cudaLaunchKernel(kernel, grid, dim3(kThreads), arguments, 0, stream),
               "launching a kernel");
}

__device__ inline int64_t first_item() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline int64_t item_step() { return int64_t{gridDim.x} * kThreads; }

__device__ inline bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

}  // namespace opdock::cuda
