// Nodes that data steers run between two segments of a plan, and their graphs are planned once.
#pragma once

#include "onnx/node_call.hpp"

namespace opdock::onnx {

// A datum on its way to a part of the model, or back.
Value to_value(const Datum& datum);
// The same, but a parameter goes by its name, so that the part's plan has it as a constant.
Value to_argument(const Datum& datum);
Value to_tuple(const std::string& device, std::span<const Datum> data);
// The data may refer to the tuple.
std::vector<Datum> to_data(const Block& model, const Value& tuple);

// In a trace, the step steers unless it `is_decided` by what the trace knows.
Step steering(Step step, std::function<bool(NodeCall& io)> is_decided);

}  // namespace opdock::onnx
