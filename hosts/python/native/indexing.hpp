// x[key] and x[key] = value. Keys that hold arrays go to opdock._indexing.
#pragma once

#include "native/tensor.hpp"

namespace opdock::python {

nb::object get_item(nb::handle self, nb::handle key);
void set_item(nb::handle self, nb::handle key, nb::handle value);

}  // namespace opdock::python
