// Loaders and their epochs.
#pragma once

#include "native/thread.hpp"

namespace opdock::python {

void add_loader(nb::module_& module);

}  // namespace opdock::python
