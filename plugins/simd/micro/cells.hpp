// The vector code of recurrent layers.
#pragma once

#include <cstdint>

namespace opdock::simd::recurrent {

// Packed weights hold this many gates side by side, for one feature after another.
inline constexpr int kBlock = 16;

// sums = x times the weights plus the bias, in whole blocks.
struct Projection {
  const float* x;
  int64_t x_row;
  int64_t x_feature;
  int64_t rows;
  int64_t features;
  const float* weights;
  const float* bias;
  float* sums;
  int64_t sums_row;
};

// One step of each sample. Up to a block past the end of a row is read, and in `h`, `c` and
// `reset_h` also written; `y` gets no more than its features.
struct Cells {
  const float* from_x;
  const float* from_h;
  const float* from_reset_h;  // for a gru that resets first
  int64_t sums_row;
  float* h;
  float* c;
  float* reset_h;
  int64_t state_row;
  float* y;
  int64_t y_row;
  int64_t batch;
  int64_t hidden;
};

struct Routines {
  using Step = void (*)(const Cells& cells);

  void (*project)(const Projection& projection, int64_t first_block, int64_t end_block);
  Step lstm;
  Step gru;
  // A gru that resets first: before and after the projection of `reset_h`.
  Step reset;
  Step gru_after_reset;
};

Routines find_routines(int64_t hidden);

}  // namespace opdock::simd::recurrent
