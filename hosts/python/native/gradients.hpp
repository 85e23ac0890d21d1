// Recording, and asking for gradients.
#pragma once

#include "native/thread.hpp"

namespace opdock::python {

void add_gradients(nb::module_& module);

}  // namespace opdock::python
