// The handle of a trainer. opdock._training builds Trainer on it.
#pragma once

#include "native/thread.hpp"

namespace opdock::python {

void add_trainer_type(nb::module_& module);

}  // namespace opdock::python
