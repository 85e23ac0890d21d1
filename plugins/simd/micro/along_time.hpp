// Convolutions of lines with few filters. Time runs along the vectors, and each filter is a row.
#pragma once

#include <span>

#include "simd/micro/gemm.hpp"

namespace opdock::simd {

inline constexpr int kMostLineFilters = 6;

// A convolution: its lines, and where in them each term starts. The weights are plain.
struct LineTerms {
  const float* x;
  const float* weights;
  std::span<const int64_t> starts;
};

// What is added: a line for each filter, or one number.
struct LineAddend {
  const float* values;
  int64_t pitch;
  bool is_line;
};

struct LineSums {
  std::span<const LineTerms> convolutions;
  std::span<const LineAddend> addends;
  Finish<float> finish;
  float* y;
  int64_t y_pitch;
};

// For 1 to kMostLineFilters filters from `first` on.
using LineKernel = void (*)(const LineSums& sums, int64_t first, Interval frames);
const std::array<LineKernel, kMostLineFilters>& line_kernels();

}  // namespace opdock::simd
