// The functions that steer and watch the runtime.
#pragma once

#include "native/thread.hpp"

namespace opdock::python {

void add_runtime(nb::module_& module);

}  // namespace opdock::python
