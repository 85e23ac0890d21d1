// An ONNX file as plain structs. They borrow the file's bytes, and nothing in them is checked yet
// but their encoding.
#pragma once

#include "onnx/file/schema.hpp"
#include "opdock/cpp/desc.hpp"

namespace opdock::onnx {

// A TensorProto, still encoded; see Weights.
struct StoredTensor {
  std::string_view name;
  std::string_view message;
  bool is_decoded_once = false;
};

struct Graph;

struct NodeAttribute {
  // The format keeps such names for tools' own notes, which change no result.
  bool is_internal() const { return name.starts_with("__"); }

  std::string_view name;
  AttributeType type = AttributeType::kUndefined;
  int64_t integer = 0;
  float real = 0;
  std::string_view string;
  Shape integers;
  std::vector<float> reals;
  std::vector<std::string_view> strings;
  StoredTensor tensor;
  std::vector<Graph> graphs;
  std::string_view reference;  // in a function: the attribute of its call that this stands for
};

struct Node {
  std::string_view name;
  std::string_view type;
  std::string_view domain;  // empty for the standard operators
  std::string_view overload;
  // An empty name is an optional operand that is left out. The last name is never empty.
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<NodeAttribute> attributes;

  // Its name, or else that of its first output.
  std::string_view label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }
  // For errors.
  std::string description() const;
};

// A graph's input or output.
struct ValueInfo {
  std::string_view name;
  bool is_tensor = true;
  int64_t element_type = 0;            // 0 if it is not given
  std::optional<Shape> shape;          // OD_UNKNOWN for a symbolic extent
  std::vector<std::string_view> axes;  // their names; empty for one that has none
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<StoredTensor> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::string_view encoded;  // see inner_values
};

// An operator that the model defines by a graph.
struct Function {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  std::optional<int64_t> opset;
  std::vector<std::string_view> attributes;  // those without a default
  std::vector<NodeAttribute> defaults;
  Graph body;
};

struct Model {
  std::optional<int64_t> opset;  // of the standard operators
  Graph graph;
  std::vector<Function> functions;
};

Model parse_model(std::string_view bytes);
// What the file says of the tensors between a graph's nodes. Running the graph needs none of it.
std::vector<ValueInfo> inner_values(const Graph& graph);

}  // namespace opdock::onnx
