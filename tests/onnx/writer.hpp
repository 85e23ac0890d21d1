// Writes small ONNX files, valid or not. It shares no field numbers with the plugin.
#pragma once

#include "support/support.hpp"

namespace opdock::test {

// Encoded protobuf fields. Joining them makes a message.
using Bytes = std::string;
using Names = std::vector<std::string>;

Bytes integer_field(uint32_t number, int64_t value);
Bytes float_field(uint32_t number, float value);
Bytes bytes_field(uint32_t number, std::string_view bytes);

int64_t element_type(DType dtype);
// A TensorProto without its data.
Bytes tensor_header(const std::string& name, const Shape& shape, DType dtype = DType::kFloat32);
Bytes tensor_proto(const std::string& name, const Tensor& tensor);
// The fields that put a TensorProto's data in another file.
Bytes external_data(const std::vector<std::pair<std::string, std::string>>& entries);

// Attributes, as fields of a node.
Bytes int_attribute(const std::string& name, int64_t value);
Bytes float_attribute(const std::string& name, float value);
Bytes string_attribute(const std::string& name, const std::string& value);
Bytes ints_attribute(const std::string& name, const Shape& values);
Bytes tensor_attribute(const std::string& name, const Tensor& value);
Bytes graph_attribute(const std::string& name, const Bytes& graph);

class OnnxWriter {
 public:
  explicit OnnxWriter(int64_t opset = 18) : opset_(opset) {}

  // OD_UNKNOWN is written as a symbolic extent.
  OnnxWriter& input(const std::string& name, const Shape& shape, DType dtype = DType::kFloat32);
  OnnxWriter& output(const std::string& name);
  OnnxWriter& initializer(const Bytes& proto);
  OnnxWriter& initializer(const std::string& name, const Tensor& tensor);
  // The node is named after its first output: "y" makes "y_node".
  OnnxWriter& node(const std::string& type, const Names& inputs, const Names& outputs,
                   const Bytes& attributes = "");
  // Any other fields of the graph.
  OnnxWriter& raw(const Bytes& fields);

  const Bytes& graph() const { return graph_; }
  Bytes file() const;

 private:
  int64_t opset_;
  Bytes graph_;
};

}  // namespace opdock::test
