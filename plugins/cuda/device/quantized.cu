// Products of a few rows with weights of 16, 8 or 4 bits, which are widened in registers.
#include "cuda/device/tally.cuh"

namespace opdock::cuda {
namespace {

constexpr int kGroup = 8;  // weights that a thread takes at once
constexpr int kRows = 4;   // that share them
constexpr int kColumns = kThreads / kWarp;

__device__ __forceinline__ float integer_of(const Array& array, uint8_t byte) {
  return array.dtype == OD_INT8 ? static_cast<int8_t>(byte) : byte;
}

// Those of a column from `first` on, of which `count` exist.
__device__ __forceinline__ void load_weights(const QuantizedJob& job, int64_t column, int64_t first,
                                             int count, float (&weights)[kGroup]) {
  const int64_t start = column * job.depth + first;
  if (job.scale.data == nullptr) return Run{job.weight, Stride{1}, start, 0, count}.load(weights);
  const int per_byte = 8 / job.bits;
  const auto* bytes = reinterpret_cast<const uint8_t*>(job.weight.data) + start / per_byte;
  uint64_t packed = 0;
  if (count == kGroup && is_aligned(bytes, job.bits)) {
    packed = job.bits == 8 ? *reinterpret_cast<const uint64_t*>(bytes)
                           : *reinterpret_cast<const uint32_t*>(bytes);
  } else {
    for (int i = 0; i < count / per_byte; ++i) packed |= uint64_t{bytes[i]} << 8 * i;
  }
  int64_t block = start;
  int64_t left = -peel(block, job.block);
  float scale = 0, zero = 0;
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    if (i < count && left <= 0) {
      scale = element<float>(job.scale, block);
      zero = integer_of(job.zero, element<uint8_t>(job.zero, block++));
      left += job.block;
    }
    --left;
    const auto byte = static_cast<uint8_t>(packed >> job.bits * i & (job.bits == 8 ? 0xffU : 0xfU));
    weights[i] = (integer_of(job.weight, byte) - zero) * scale;
  }
}

__device__ int count_from(const QuantizedJob& job, int64_t first) {
  return job.depth - first < kGroup ? static_cast<int>(job.depth - first) : kGroup;
}

OD_SHARED_CODE int64_t tiles_of(const QuantizedJob& job) {
  return groups_of(job.rows, kRows) * groups_of(job.columns, kColumns);
}

// A warp takes a column.
__global__ void __launch_bounds__(kThreads) multiply(OD_ARGUMENT(QuantizedJob) job) {
  for (int64_t tile = blockIdx.x; tile < tiles_of(job); tile += gridDim.x) {
    int64_t across = tile;
    const int64_t top = peel(across, groups_of(job.rows, kRows)) * kRows;
    const int64_t column = across * kColumns + threadIdx.x / kWarp;
    Tally<float> sums[kRows] = {};
    for (int64_t first = threadIdx.x % kWarp * kGroup; column < job.columns && first < job.depth;
         first += kWarp * kGroup) {
      const int count = count_from(job, first);
      float weights[kGroup], values[kGroup];
      load_weights(job, column, first, count, weights);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (top + row >= job.rows) continue;
        Run{job.x, Stride{1}, (top + row) * job.depth, first, count}.load(values);
        float part = 0;
        for (int i = 0; i < kGroup; ++i) part += i < count ? values[i] * weights[i] : 0;
        sums[row].add({part, 0, 0});
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (top + row >= job.rows) continue;
      const float sum = combined(ReduceOp::kSum, sums[row], 1, kWarp).total();
      if (column < job.columns && threadIdx.x % kWarp == 0)
        element<float>(job.out, (top + row) * job.columns + column) = sum;
    }
  }
}

__global__ void __launch_bounds__(kThreads) widen(OD_ARGUMENT(QuantizedJob) job) {
  const int64_t groups = groups_of(job.depth, kGroup);
  for (int64_t item = first_item(); item < job.columns * groups; item += item_step()) {
    int64_t column = item;
    const int64_t first = peel(column, groups) * kGroup;
    float weights[kGroup];
    load_weights(job, column, first, count_from(job, first), weights);
    Run{job.out, Stride{1}, column * job.depth, first, count_from(job, first)}.store(weights);
  }
}

}  // namespace

void launch(Stream stream, const QuantizedJob& job) {
  job.widens ? start(widen, grid_for_items(job.columns * groups_of(job.depth, kGroup)), stream, job)
             : start(multiply, grid_of(tiles_of(job)), stream, job);
}

}  // namespace opdock::cuda
