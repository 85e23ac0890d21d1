#include "core/graph/passes/passes.hpp"

namespace opdock::core {
namespace {

class ScaleFolder {
 public:
  ScaleFolder(Context& context, Graph& graph)
      : context_(context), graph_(graph), uses_(graph.uses()), convs_(graph.edges.size(), kNone) {}

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      for (const int side : {0, 1}) {
        if (folds(node, side)) node = folded(node, side);
      }
      const auto is_constant = [&](EdgeId edge) { return graph_.edges[edge].is_constant; };
      if (node.is("conv") && std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant)) {
        convs_[node.outputs[0]] = static_cast<int>(graph_.nodes.size());
      }
      graph_.nodes.push_back(std::move(node));
    }
    std::erase_if(graph_.nodes, [](const Node& node) { return node.op == nullptr; });
  }

 private:
  // Whether input `side` is a convolution's result that nothing else uses, and the other a constant
  // that varies only with the channel.
  bool folds(const Node& node, int side) const {
    const bool commutes = node.is("add") || node.is("multiply");
    if (!commutes && (side != 0 || !(node.is("subtract") || node.is("divide")))) return false;
    const EdgeId result = node.inputs[side];
    const Descriptor& y = graph_.desc(result);
    const Edge& other = graph_.edges[node.inputs[1 - side]];
    // Scaled 16-bit weights would be rounded once more, which shows.
    if (convs_[result] == kNone || uses_[result] != 1 || !other.is_constant ||
        size_of(y.dtype()) < 4 || other.desc->dtype() != y.dtype() ||
        other.desc->rank() > y.rank()) {
      return false;
    }
    for (int axis = 0; axis < other.desc->rank(); ++axis) {
      const int64_t extent = other.desc->extent(axis);
      if (extent != 1 && (axis + y.rank() - other.desc->rank() != 1 || extent != y.extent(1)))
        return false;
    }
    return true;
  }

  // The convolution moves down to where `node` was, since its new weights are made just before.
  Node folded(const Node& node, int side) {
    Node conv = std::exchange(graph_.nodes[convs_[node.inputs[side]]], Node());
    const auto emit = [&](const Operator& op, EdgeIds inputs, std::vector<Value> attributes = {}) {
      return graph_.emit(context_, {&op, std::move(inputs), std::move(attributes), node.site});
    };
    const auto reshaped = [&](const char* op, EdgeId edge, const Shape& shape) {
      return emit(context_.runtime().op(op), {edge}, {named("shape", shape)});
    };
    const Descriptor& y = graph_.desc(node.outputs[0]);
    const EdgeId factors =
        reshaped("broadcast_to", reshaped("reshape", node.inputs[1 - side], {-1}), {y.extent(1)});

    const bool has_bias = conv.inputs.size() > 2;
    if (has_bias) conv.inputs[2] = emit(*node.op, {conv.inputs[2], factors});
    if (node.is("multiply") || node.is("divide")) {
      Shape per_filter(y.rank(), 1);
      per_filter[0] = y.extent(1);
      conv.inputs[1] = emit(*node.op, {conv.inputs[1], reshaped("reshape", factors, per_filter)});
    } else if (!has_bias) {
      conv.inputs.push_back(node.is("add") ? factors
                                           : emit(context_.runtime().op("negative"), {factors}));
    }
    conv.outputs = node.outputs;
    return conv;
  }

  Context& context_;
  Graph& graph_;
  std::vector<int> uses_;
  std::vector<int> convs_;  // for each edge, the convolution with constant weights that makes it
};

}  // namespace

void fold_scales(Context& context, Graph& graph) { ScaleFolder(context, graph).run(); }

}  // namespace opdock::core
