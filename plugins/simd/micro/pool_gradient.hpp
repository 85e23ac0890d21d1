// The vector loop of max_pool's gradient, in float32.
#pragma once

#include <array>

#include "common/window.hpp"

namespace opdock::simd {

// One line of windows, for up to a vector of adjacent channels. Steps count floats.
struct WindowLine {
  struct Steps {
    std::array<int64_t, 2> outer;  // between the taps along depth and height
    int64_t column;
  };

  // Both are at column 0, under the first tap along depth and height that is inside the input.
  const float* x;
  float* dx;
  const float* dy;
  int64_t channels;
  std::array<int64_t, 2> taps;  // that are inside, along depth and height
  Steps x_steps;
  Steps dx_steps;
  int64_t dy_step;
  const common::WindowAxis* across;
};

struct PoolRoutines {
  int64_t lanes;
  // Adds each window's dy to dx at its first greatest element, where a NaN is the greatest.
  void (*route_to_maxima)(const WindowLine& line);
};

PoolRoutines find_pool_routines();

}  // namespace opdock::simd
