// lstm and gru in float32.
#pragma once

#include "opdock/cpp/registrar.hpp"

namespace opdock::simd {

void add_recurrent_kernels(Registrar& registrar);

}  // namespace opdock::simd
