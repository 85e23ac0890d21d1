// Uniform random numbers from Philox4x32-10, a batch at a time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace opdock::simd {

// The elements in one batch.
inline constexpr int64_t kRandomBatch = 256;

struct RandomKey {
  uint64_t seed;
  uint64_t counter;
};

// Writes batch number `batch` of the key's numbers, which are multiples of 2^-bits in [0, 1):
// floats for up to 24 bits, and otherwise doubles.
using UniformBatch = void (*)(RandomKey key, int64_t batch, int bits, std::byte* output);

UniformBatch find_uniform_batch();

}  // namespace opdock::simd
