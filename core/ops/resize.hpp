#pragma once

#include "opdock/cpp/registrar.hpp"

namespace opdock::ops {

void add_resize(Registrar& registrar);

}  // namespace opdock::ops
