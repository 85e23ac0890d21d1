// What the kernels of single elementwise operators and of chains of them share.
#pragma once

#include "opdock/cpp/kernel.hpp"

namespace opdock::simd {

// One thread's time for so many vector instructions on each element of the result.
double compute_ns(const Signature& call, double instructions);

// Offers one pass, in the layout of the largest input.
void offer_map(Query& query, double instructions);

}  // namespace opdock::simd
