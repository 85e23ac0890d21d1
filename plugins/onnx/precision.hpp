// 16-bit floats are computed in float32. On the CPU they stay so from node to node, and are rounded
// only at a Cast and at the model's outputs. On a device each node rounds its results.
#pragma once

#include "onnx/node_call.hpp"

namespace opdock::onnx {

// How one operator treats them.
class Precision {
 public:
  Precision() = default;
  // `op` is the standard operator that does its work, if there is just one.
  Precision(std::string_view type, std::string_view op);

  // Whether run() must stand in for calling the step.
  bool applies(const NodeCall& io) const;
  void run(const Step& step, std::span<const Source> inputs, std::span<const int> outputs,
           std::span<Datum> slots, ModelCall& model_call) const;

 private:
  bool widens(size_t input) const;

  bool is_exempt_ = true;
  bool only_moves_ = false;
  bool has_weights_ = false;
  bool is_one_kernel_ = false;
};

// For one of the model's outputs, whose dtype the file may declare.
Tensor tensor_for_port(const Datum& result, std::optional<DType> declared);

}  // namespace opdock::onnx
