// The depthwise micro-kernel. It slides along a line, and loads each input once for all its taps.
#pragma once

#include "common/window.hpp"
#include "simd/micro/gemm.hpp"

namespace opdock::simd {

// Some lines of the result, for one vector of channels.
struct DepthwiseLines {
  const common::WindowAxis* down;  // not dilated
  const common::WindowAxis* across;
  Interval lines;
  const float* x = nullptr;  // where line 0 starts
  int64_t x_line;
  int64_t x_column;
  int64_t line_mask = -1;  // for an input that is a ring of lines
  const float* weights = nullptr;
  int64_t tap_step;
  float* y;
  int64_t y_start = 0;  // of line 0
  int64_t y_line = 0;
  int64_t y_column;
  int64_t first_channel = 0;
  int64_t channels = 0;  // at most a vector
  bool pads = false;
};

using DepthwiseKernel = void (*)(const DepthwiseLines& lines, const Finish<float>& finish);

// For the best instruction set that this CPU has. Null unless it has one for such a window.
// The input `is_ragged` if its last vector of channels cannot be read whole.
DepthwiseKernel find_depthwise_kernel(const common::WindowAxis& across, bool is_ragged);

}  // namespace opdock::simd
