// simd.conv_sum: a sum of convolutions of lines, biases and whole lines, and its epilogue. It takes
// an input and a weight for each of `dilations`, then the `biases`, then the `addends`.
#pragma once

#include <cstdint>

namespace opdock::simd {

inline constexpr int64_t kMostThinChannels = 16;
inline constexpr int kMostSummedConvolutions = 4;
inline constexpr int kMostAddends = 32;  // with the biases

}  // namespace opdock::simd
