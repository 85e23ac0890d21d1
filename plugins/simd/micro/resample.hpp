// The vector code of resize.
#pragma once

#include <cstdint>

namespace opdock::simd {

// Makes a line of `size` pixels, each of `channels` floats, from `taps` pixels of another.
struct LineTaps {
  const int32_t* offsets;  // [tap][pixel], in floats
  const float* weights;    // the same
  int64_t taps;
  int64_t size;
  int64_t channels;
};

struct Resampler {
  void (*resample)(const LineTaps& line, const float* x, float* y);
  // y = weight * x, plus y if `adds`.
  void (*blend)(const float* x, float weight, bool adds, float* y, int64_t count);
};

Resampler find_resampler();

}  // namespace opdock::simd
