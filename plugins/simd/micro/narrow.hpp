// Weights of 16, 8 and 4 bits, for products that are computed in float32.
#pragma once

#include "opdock/cpp/dtype.hpp"
#include "simd/grid.hpp"

namespace opdock::simd {

inline constexpr int kMostNarrowRows = 2;

// The weights of `width` columns: for one term after another, those columns side by side. Nibbles
// pair two terms. The scales and the zero points lie likewise, for one block after another.
struct NarrowPanel {
  const std::byte* weights;
  const float* scales;
  const std::byte* zeros;
  int64_t block;
};

struct FewRows {
  const float* a;
  int64_t a_pitch;
  int64_t terms;
  float* y;
  int64_t y_pitch;
  int64_t columns;
};

struct WeightFormat {
  DType dtype;
  int bits;
  // Writes some terms as a panel of floats, for the usual micro-kernels.
  void (*widen)(const NarrowPanel& panel, Interval terms, float* floats);
  // For 1 to kMostNarrowRows rows. These widen in registers.
  std::array<void (*)(const NarrowPanel& panel, const FewRows& rows), kMostNarrowRows> multiply;
};

struct NarrowTarget {
  int64_t width;
  std::array<WeightFormat, 5> formats;
};

const NarrowTarget& narrow_target();

}  // namespace opdock::simd
