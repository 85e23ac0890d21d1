// The vector code of recurrent layers.
#pragma once

#include <cstdint>

namespace opdock::simd {

// One step of each sample. Up to a vector past the end of a row is read, and in `h`, `c` and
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

struct CellKernels {
  using Advance = void (*)(const Cells& cells);

  Advance lstm;
  Advance gru;
  // A gru that resets first: before and after the projection of `reset_h`.
  Advance reset;
  Advance gru_after_reset;
  Advance tanh;
  Advance relu;
};

CellKernels find_cell_kernels(int64_t hidden);

}  // namespace opdock::simd
