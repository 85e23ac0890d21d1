// Layers with few positions, as in a stream: so little work that finding it would take as long as
// doing it. All their tiles are listed at prepare, and store their results from registers.
#pragma once

#include "opdock/cpp/registrar.hpp"

namespace opdock::simd {

void add_thin_kernels(Registrar& registrar);

}  // namespace opdock::simd
