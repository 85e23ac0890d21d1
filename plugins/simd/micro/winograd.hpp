// The transforms of Winograd's convolution, each on one vector of channels or filters.
#pragma once

#include "simd/micro/gemm.hpp"

namespace opdock::simd {

// Winograd's F(4x4, 3x3) takes a patch of 6x6 inputs to 4x4 outputs. Of the points 0, ±a, ±b and
// infinity, these lose the least precision.
inline constexpr int kPatch = 6;
inline constexpr int kPatchOutputs = 4;
inline constexpr int kPatchPoints = kPatch * kPatch;
inline constexpr float kPointA = 0.625F;
inline constexpr float kPointB = 1.5F;
// A point of the weights is the taps' polynomial there, over what the other points' factors come
// to.
inline constexpr int kPatchTaps = 3;
inline constexpr float kAtZero = kPointA * kPointA * kPointB * kPointB;
inline constexpr float kAtA = 2 * kPointA * kPointA * (kPointA * kPointA - kPointB * kPointB);
inline constexpr float kAtB = 2 * kPointB * kPointB * (kPointB * kPointB - kPointA * kPointA);

// The offsets of a patch's lines and columns, which add up. Some may be kOutside.
struct PatchPlace {
  std::array<int64_t, kPatch> lines;
  std::array<int64_t, kPatch> columns;
  bool is_whole;
};

// Where one vector of filters goes.
struct PatchTarget {
  float* y;
  const Finish<float>& finish;
  int64_t start;
  int64_t first_filter;
  int64_t filters;  // at most a vector
  bool pads;
};

// What the plain sums of a patch read.
struct PatchWindow {
  const float* x;
  const int64_t* x_vectors;
  int64_t channels;
  const PatchPlace& inputs;
  const float* weights;  // [tap][channel][filter]
  int64_t width;         // of the filters in that
};

struct WinogradKernels {
  // The 36 points of a patch are `pitch` apart.
  void (*transform_patch)(const float* x, const PatchPlace& place, float* points, int64_t pitch);
  // False, with nothing stored, if an output would not be finite or is close to that.
  bool (*finish_patch)(const PatchTarget& target, const PatchPlace& place, const float* sums,
                       int64_t pitch);
  void (*convolve_patch)(const PatchTarget& target, const PatchPlace& place,
                         const PatchWindow& window);
  // From `count` weights of nine taps that are `tap_step` apart, to the six points of one line.
  void (*transform_taps)(const float* taps, int64_t tap_step, int64_t count, int line,
                         float* points, int64_t pitch);
};

// For the best instruction set that this CPU has.
const WinogradKernels& winograd_kernels();

}  // namespace opdock::simd
