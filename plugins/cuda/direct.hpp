// Our own products and windows, as far as the libraries' kernels build on them.
#pragma once

#include "common/window.hpp"
#include "cuda/kernel.hpp"

namespace opdock::cuda {

// How a library's kernel computes float32, and whether it competes with the exact one.
enum class Math { kExact, kTf32, kTf32ByRule };

// Of a call of a product, a convolution or a pooling, fused or not.
double flops_of(const Signature& call);
double library_cost_ns(const Signature& call, double flops_per_ns, Math math);

// Of a call of a convolution or a pooling.
bool has_filters(const Signature& call);
std::vector<common::WindowAxis> window_axes(const Signature& call);

// Without its arrays.
MatmulJob matmul_job(const Call& call);
WindowJob window_job(const Call& call);
void enqueue_window(const Launch& launch, WindowJob job);

}  // namespace opdock::cuda
