// The order in which a graph's nodes run.
#pragma once

#include "onnx/file/model.hpp"

namespace opdock::onnx {

// A node's inputs, and the names that its graphs take from outside.
std::vector<std::string_view> reads_of(const Node& node);

// Each node after those that it or its graphs read, and otherwise in the file's order. A cycle is
// an error.
std::vector<const Node*> running_order(const Graph& graph);

}  // namespace opdock::onnx
