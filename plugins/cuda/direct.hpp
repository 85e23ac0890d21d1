// Our own products and windows, as far as the libraries' kernels build on them.
#pragma once

#include "cuda/kernel.hpp"

namespace opdock::cuda {

// A TF32 kernel costs so much that only a rule which names it chooses it.
inline constexpr double kOnlyByRuleNs = 1e12;

// Of a call of matmul, conv or pooling.
double flops_of(const Signature& call);

// Without its arrays.
MatmulJob matmul_job(const Call& call);
WindowJob window_job(const Call& call);
void enqueue_window(const Launch& launch, WindowJob job);

}  // namespace opdock::cuda
