// The kernels of losses, optimizers and the layers that differ in training.
#pragma once

#include "opdock/cpp/registrar.hpp"

namespace opdock::simd {

void add_batch_norm_kernels(Registrar& registrar);
void add_max_pool_gradient_kernel(Registrar& registrar);
void add_cross_entropy_kernels(Registrar& registrar);
void add_optimizer_kernels(Registrar& registrar);

}  // namespace opdock::simd
