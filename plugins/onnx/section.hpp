// The part of a model that lies between some of its tensors.
#pragma once

#include "onnx/file/model.hpp"
#include "opdock/cpp/value.hpp"

namespace opdock::onnx {

struct Section {
  // From the options of loading.
  explicit Section(const Value& options);

  // Leaves in the graph only what leads from the inputs to the outputs. It then borrows their
  // names.
  void cut(Graph& graph) const;

  // Without inputs, it has those of the model that it needs. Without outputs, all of the model's.
  std::optional<std::vector<std::string>> inputs;
  std::optional<std::vector<std::string>> outputs;
};

}  // namespace opdock::onnx
