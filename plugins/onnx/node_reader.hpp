// A node at load, as its operator's mapping sees it. It notes which attributes are read, so that
// one which no mapping implements is refused rather than ignored.
#pragma once

#include "onnx/file/weights.hpp"
#include "onnx/node_call.hpp"

namespace opdock::onnx {

struct Subgraph;
// Compiles a node's graph. What it reads from outside is added to the node's inputs.
using GraphCompiler = std::function<std::shared_ptr<const Subgraph>(const Graph& graph)>;

class NodeReader {
 public:
  // Borrows all of its arguments, and may add to `inputs`.
  NodeReader(const Node& node, std::vector<Source>& inputs, int64_t opset, const Weights& weights,
             const GraphCompiler& compile_graph);

  const Node& node() const { return node_; }
  int64_t opset() const { return opset_; }
  size_t input_count() const { return node_.inputs.size(); }
  size_t output_count() const { return node_.outputs.size(); }
  // Null unless the input is known at load, and loading can afford to work on it.
  const Tensor* constant(size_t input) const;

  // Attributes: nothing if the node lacks it, and an error if it is of another type.
  std::optional<int64_t> integer(std::string_view name);
  std::optional<float> real(std::string_view name);
  std::optional<std::string_view> string(std::string_view name);
  std::optional<Shape> integers(std::string_view name);
  std::optional<std::vector<float>> reals(std::string_view name);
  std::optional<std::vector<std::string_view>> strings(std::string_view name);
  std::optional<Tensor> tensor(std::string_view name);
  bool flag(std::string_view name, bool fallback = false);
  int64_t required_integer(std::string_view name);
  std::shared_ptr<const Subgraph> graph(std::string_view name);
  // The place of a string among `choices`, of which the first is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices);
  // Of a node's own noise. The model then counts its calls; see ModelCall.
  std::optional<float> seed();
  bool has_seed() const { return has_seed_; }

  // For an attribute that is implemented only at this value.
  void insist(std::string_view name, int64_t value);
  // For an attribute that has no effect on any call that we accept.
  void accept(std::string_view name, AttributeType type) { find(name, type); }
  // For a list of integers or a float that became an input in opset `since`. In an earlier model
  // this turns it into a constant input, so that a step knows only the newer form.
  void promote(std::string_view name, AttributeType type, size_t input, int64_t since);

  void refuse_unread_attributes() const;

 private:
  const NodeAttribute* find(std::string_view name, AttributeType type);

  const Node& node_;
  std::vector<Source>& inputs_;
  int64_t opset_;
  const Weights& weights_;
  const GraphCompiler& compile_graph_;
  std::vector<bool> read_;
  bool has_seed_ = false;
};

}  // namespace opdock::onnx
