// The kernels of losses and optimizers.
#pragma once

#include "opdock/cpp/registrar.hpp"

namespace opdock::simd {

void add_cross_entropy_kernels(Registrar& registrar);
void add_optimizer_kernels(Registrar& registrar);

}  // namespace opdock::simd
