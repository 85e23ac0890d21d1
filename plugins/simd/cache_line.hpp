// The unit in which memory moves, for kernels that align, prefetch or share out their work by it.
#pragma once

#include <cstdint>

namespace opdock::simd {

inline constexpr int64_t kCacheLine = 64;

}  // namespace opdock::simd
