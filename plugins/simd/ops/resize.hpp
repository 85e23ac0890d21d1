#pragma once

#include "opdock/cpp/registrar.hpp"

namespace opdock::simd {

void add_resize_kernel(Registrar& registrar);

}  // namespace opdock::simd
