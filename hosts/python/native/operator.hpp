// Calling operators: the Operator type, and the arithmetic of tensors.
#pragma once

#include "native/operands.hpp"

namespace opdock::python {

std::vector<PyType_Slot> arithmetic_slots();
void add_operator_type(nb::module_& module);

}  // namespace opdock::python
