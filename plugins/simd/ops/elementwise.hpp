// What the kernels of single elementwise operators and of chains of them share.
#pragma once

#include "opdock/cpp/kernel.hpp"

namespace opdock::simd {

// Roughly the vector instructions that one element takes; 0 if `op` is not elementwise.
double instructions_of(std::string_view op);
// One thread's time for that many on each element of the result.
double compute_ns(const Signature& call, double instructions);

// Offers one pass, in the layout of the largest input.
void offer_map(Query& query, double instructions);

}  // namespace opdock::simd
