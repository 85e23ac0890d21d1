// Matrix products, convolution and pooling.
#pragma once

#include "opdock/cpp/registrar.hpp"

namespace opdock::simd {

void add_linear_kernels(Registrar& registrar);

}  // namespace opdock::simd
