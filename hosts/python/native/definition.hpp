// Operators that are defined in Python. Each is a plugin of its own, as far as the runtime knows.
#pragma once

#include "native/thread.hpp"

namespace opdock::python {

void add_definitions(nb::module_& module);

}  // namespace opdock::python
