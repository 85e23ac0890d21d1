// The vector loops of batch normalization, in float32.
#pragma once

#include <cstdint>

namespace opdock::simd {

// Adjacent elements. Each table that goes with them has `period` entries, and element i uses entry
// i % period.
struct PeriodicRun {
  const float* x;
  const float* dy;  // null in the forward pass
  int64_t count;
  int64_t period;
  const float* center;
};

struct BatchNormKernels {
  // With t for dy, or without one for x - center: adds t to `plain`, and t * (x - center) to
  // `weighted`.
  void (*accumulate)(const PeriodicRun& run, double* plain, double* weighted);
  // y = (x - center) * scale + shift, plus dy * dy_scale if there is a dy.
  void (*transform)(const PeriodicRun& run, const float* scale, const float* shift,
                    const float* dy_scale, float* y);
};

BatchNormKernels find_batch_norm_kernels();

}  // namespace opdock::simd
