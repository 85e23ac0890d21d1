// What simd.chain takes.
#pragma once

#include "opdock/cpp/signature.hpp"

#include "simd/loops/nest.hpp"

namespace opdock::simd {

inline constexpr int kMostChainInputs = kMaxOperands - 1;
// Each step has a buffer, and all of them should stay in the first-level cache.
inline constexpr size_t kMostChainSteps = 6;

// Whether its inputs are all float32, or all float64.
bool has_one_float_dtype(const Signature& call);

}  // namespace opdock::simd
