#include "onnx/writer.hpp"

#include <protozero/pbf_writer.hpp>

namespace opdock::test {
namespace {

Bytes attribute(const std::string& name, int64_t type, const Bytes& value) {
  return bytes_field(5, bytes_field(1, name) + integer_field(20, type) + value);
}

}  // namespace

Bytes integer_field(uint32_t number, int64_t value) {
  Bytes field;
  protozero::pbf_writer(field).add_int64(number, value);
  return field;
}

Bytes float_field(uint32_t number, float value) {
  Bytes field;
  protozero::pbf_writer(field).add_float(number, value);
  return field;
}

Bytes bytes_field(uint32_t number, std::string_view bytes) {
  Bytes field;
  protozero::pbf_writer(field).add_bytes(number, bytes.data(), bytes.size());
  return field;
}

int64_t element_type(DType dtype) {
  constexpr std::array<std::string_view, 17> kNames{
      "",     "float32", "uint8",   "int8",   "uint16", "int16", "int32", "int64",   "",
      "bool", "float16", "float64", "uint32", "uint64", "",      "",      "bfloat16"};
  return std::ranges::find(kNames, name_of(dtype)) - kNames.begin();
}

Bytes tensor_header(const std::string& name, const Shape& shape, DType dtype) {
  Bytes proto;
  for (const int64_t extent : shape) proto += integer_field(1, extent);
  return proto + integer_field(2, element_type(dtype)) + bytes_field(8, name);
}

Bytes tensor_proto(const std::string& name, const Tensor& tensor) {
  Bytes data(tensor.desc().bytes(), '\0');
  tensor.read(std::as_writable_bytes(std::span(data)));
  return tensor_header(name, tensor.shape(), tensor.dtype()) + bytes_field(9, data);
}

Bytes external_data(const std::vector<std::pair<std::string, std::string>>& entries) {
  Bytes fields = integer_field(14, 1);
  for (const auto& [key, value] : entries) {
    fields += bytes_field(13, bytes_field(1, key) + bytes_field(2, value));
  }
  return fields;
}

Bytes int_attribute(const std::string& name, int64_t value) {
  return attribute(name, 2, integer_field(3, value));
}

Bytes float_attribute(const std::string& name, float value) {
  return attribute(name, 1, float_field(2, value));
}

Bytes string_attribute(const std::string& name, const std::string& value) {
  return attribute(name, 3, bytes_field(4, value));
}

Bytes ints_attribute(const std::string& name, const Shape& values) {
  Bytes packed;
  protozero::pbf_writer(packed).add_packed_int64(8, values.begin(), values.end());
  return attribute(name, 7, packed);
}

Bytes tensor_attribute(const std::string& name, const Tensor& value) {
  return attribute(name, 4, bytes_field(5, tensor_proto("", value)));
}

Bytes graph_attribute(const std::string& name, const Bytes& graph) {
  return attribute(name, 5, bytes_field(6, graph));
}

OnnxWriter& OnnxWriter::input(const std::string& name, const Shape& shape, DType dtype) {
  Bytes extents;
  for (const int64_t extent : shape) {
    extents +=
        bytes_field(1, extent == OD_UNKNOWN ? bytes_field(2, "n") : integer_field(1, extent));
  }
  const Bytes type =
      bytes_field(1, integer_field(1, element_type(dtype)) + bytes_field(2, extents));
  return raw(bytes_field(11, bytes_field(1, name) + bytes_field(2, type)));
}

OnnxWriter& OnnxWriter::output(const std::string& name) {
  return raw(bytes_field(12, bytes_field(1, name)));
}

OnnxWriter& OnnxWriter::initializer(const Bytes& proto) { return raw(bytes_field(5, proto)); }

OnnxWriter& OnnxWriter::initializer(const std::string& name, const Tensor& tensor) {
  return initializer(tensor_proto(name, tensor));
}

OnnxWriter& OnnxWriter::node(const std::string& type, const Names& inputs, const Names& outputs,
                             const Bytes& attributes) {
  Bytes proto;
  for (const std::string& name : inputs) proto += bytes_field(1, name);
  for (const std::string& name : outputs) proto += bytes_field(2, name);
  proto += bytes_field(3, outputs.at(0) + "_node") + bytes_field(4, type) + attributes;
  return raw(bytes_field(1, proto));
}

OnnxWriter& OnnxWriter::raw(const Bytes& fields) {
  graph_ += fields;
  return *this;
}

Bytes OnnxWriter::file() const {
  return integer_field(1, 8) + bytes_field(7, graph_) + bytes_field(8, integer_field(2, opset_));
}

}  // namespace opdock::test
