// A node of the domain D and the type T runs the operator "D.T", if some plugin has defined that.
#pragma once

#include "onnx/ops/table.hpp"

namespace opdock::onnx {

// Null unless there is such an operator.
const Mapping* registered_mapping(const Node& node);
bool is_registered(const Mapping& mapping);

}  // namespace opdock::onnx
