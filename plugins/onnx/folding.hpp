// Which nodes are computed at load.
#pragma once

#include "onnx/file/allowance.hpp"
#include "onnx/node_call.hpp"

namespace opdock::onnx {

// Whether the inputs are constants, and the results' size is known beforehand and is within the
// allowance, which is then charged. Any other node waits for a call; a trace computes it once.
bool may_fold(std::string_view type, std::span<const Source> inputs, Allowance& allowance);

}  // namespace opdock::onnx
