// How a kernel finds its elements, in any strided or blocked layout. Host and device both read
// this.
#pragma once

#include <cstdint>

#include "opdock/types.h"

#ifdef __CUDACC__
#define OD_SHARED_CODE __host__ __device__ __forceinline__
#else
#define OD_SHARED_CODE inline
#endif

namespace opdock::cuda {

inline constexpr int kThreads = 256;  // in every block
inline constexpr int kWarp = 32;
inline constexpr int kVectorBytes = 16;
inline constexpr int kMaxLoops = 8;

// Leaves the quotient in `index` and returns the remainder. Neither operand is negative. A GPU
// divides 64-bit numbers in software, so they are used only where they are needed.
OD_SHARED_CODE int64_t peel(int64_t& index, int64_t extent) {
  const int64_t whole = index;
  index = (whole | extent) >> 32 == 0 ? static_cast<uint32_t>(whole) / static_cast<uint32_t>(extent)
                                      : whole / extent;
  return whole - index * extent;
}

OD_SHARED_CODE int64_t groups_of(int64_t count, int size) { return (count + size - 1) / size; }

// What a loop's counter adds to one operand's offset, in elements.
struct Stride {
  int64_t outer = 0;
  // The rest is for a blocked axis, whose index is first + counter * step. It has two tiles at
  // most.
  int64_t first = 0;
  int64_t step = 1;
  int32_t block = 1;
  int32_t inner = 1;
  int32_t inner_stride = 0;
  int32_t middle_stride = 0;

  OD_SHARED_CODE bool is_even() const { return block == 1; }
  OD_SHARED_CODE bool is_even(int64_t by) const { return block == 1 && outer == by; }
  OD_SHARED_CODE int64_t at(int64_t counter) const {
    if (is_even()) return counter * outer;
    int64_t index = first + counter * step;
    const auto lane = static_cast<uint32_t>(peel(index, block));
    return index * outer + int64_t{lane / inner} * middle_stride +
           int64_t{lane % inner} * inner_stride;
  }
};

// Up to a vector's worth of consecutive counters of the innermost loop.
template <int kOperands>
struct Spot {
  int64_t row[kOperands];  // what the other loops add to each operand's offset
  int64_t first;
  int count;
};

// Nested loops over several operands, innermost first. A thread takes one item: one spot.
template <int kOperands>
struct Walk {
  int64_t loops = 1;
  int64_t rows = 1;  // the product of all extents but the first
  int64_t extent[kMaxLoops] = {1};
  Stride stride[kMaxLoops][kOperands];

  OD_SHARED_CODE int64_t items(int lanes) const { return rows * groups_of(extent[0], lanes); }
  OD_SHARED_CODE Spot<kOperands> spot(int64_t item, int lanes) const {
    return spot(item, lanes, extent[0]);
  }
  // With `run` in the place of the innermost extent.
  OD_SHARED_CODE Spot<kOperands> spot(int64_t item, int lanes, int64_t run) const {
    Spot<kOperands> found{};
    found.first = (loops == 1 ? item : peel(item, groups_of(run, lanes))) * lanes;
    found.count = run - found.first < lanes ? static_cast<int>(run - found.first) : lanes;
    for (int loop = 1; loop < loops; ++loop) {
      const int64_t counter = loop + 1 == loops ? item : peel(item, extent[loop]);
      for (int i = 0; i < kOperands; ++i) found.row[i] += stride[loop][i].at(counter);
    }
    return found;
  }
  OD_SHARED_CODE int64_t offset(const Spot<kOperands>& spot, int operand, int lane = 0) const {
    return spot.row[operand] + stride[0][operand].at(spot.first + lane);
  }
};

// The element at offset 0, in the device's memory.
struct Array {
  char* data = nullptr;
  od_dtype dtype = OD_FLOAT32;

  OD_SHARED_CODE int size() const { return static_cast<int>(dtype >> 11U & 0x1fU); }
  // Whether it is computed in float32.
  OD_SHARED_CODE bool is_single() const {
    return dtype == OD_FLOAT32 || dtype == OD_FLOAT16 || dtype == OD_BFLOAT16;
  }
  // How many elements a thread computes at once.
  OD_SHARED_CODE int lanes() const { return is_single() ? kVectorBytes / size() : 1; }
};

}  // namespace opdock::cuda
