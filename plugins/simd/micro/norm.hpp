// The vector code of norms and of attention, over one contiguous row.
#pragma once

#include <cstdint>

namespace opdock::simd {

// Of the weights exp(x - largest).
struct RowWeights {
  float largest;
  double total;
};

struct RowKernels {
  float (*mean)(const float* x, int64_t count);
  // Of x - center.
  float (*mean_square)(const float* x, float center, int64_t count);
  // y = (x - center) * factor. The two may be the same memory.
  void (*standardize)(const float* x, float center, float factor, float* y, int64_t count);
  void (*softmax)(float* x, int64_t count);
  // Replaces x by those weights. The total is NaN if softmax would give that.
  RowWeights (*weigh)(float* x, int64_t count);
};

// For the best instruction set that this CPU has.
const RowKernels& row_kernels();

}  // namespace opdock::simd
