// Quantized files spell an integer layer as a float one, whose operands are dequantized.
#include <map>

#include "core/graph/passes/idioms.hpp"

namespace opdock::core {
namespace {

class QuantizedJoiner : IdiomFinder {
 public:
  QuantizedJoiner(Context& context, Graph& graph) : IdiomFinder(context, graph) {}

  // The new nodes are made at the end, and then moved to where the old ones stood.
  bool run() {
    const size_t count = graph_.nodes.size();
    std::map<size_t, std::vector<Node>> replacements;
    for (size_t index = 0; index < count; ++index) {
      const Node& node = graph_.nodes[index];
      if (node.is_open() || node.outputs.size() != 1 || graph_.edges[node.outputs[0]].is_constant ||
          !(node.is("matmul") || node.is("conv") || node.is("cast") || node.is("gather"))) {
        continue;
      }
      if (join(Node(node))) {
        graph_.nodes.back().outputs = graph_.nodes[index].outputs;
        replacements[index].assign(graph_.nodes.begin() + static_cast<int64_t>(count),
                                   graph_.nodes.end());
      }
      graph_.nodes.resize(count);
    }
    if (replacements.empty()) return false;
    for (size_t index = 0; Node & node : std::exchange(graph_.nodes, {})) {
      if (const auto found = replacements.find(index++); found != replacements.end()) {
        std::ranges::move(found->second, std::back_inserter(graph_.nodes));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    return true;
  }

 private:
  // What a dequantize takes.
  struct Bytes {
    EdgeId values, scale, zero;
    int64_t bits, block;
  };

  // If it returns true, the last node gives the result of `node`.
  bool join(const Node& node) {
    if (graph_.desc(node.outputs[0]).dtype() != DType::kFloat32) return false;
    return node.is("matmul")   ? join_product(node)
           : node.is("conv")   ? join_convolution(node)
           : node.is("gather") ? join_lookup(node)
                               : join_cast(node);
  }

  std::optional<Bytes> bytes_of(EdgeId edge) const {
    const Node* node = maker(edge, "dequantize");
    if (node == nullptr) return std::nullopt;
    const DType dtype = graph_.desc(node->inputs[0]).dtype();
    if (size_of(dtype) != 1 || graph_.desc(node->inputs[2]).dtype() != dtype) return std::nullopt;
    const registry::Inference inference = NodeCall(graph_, *node).infer(context_);
    return Bytes{node->inputs[0], node->inputs[1], node->inputs[2],
                 canonical(inference, "bits").as.integer, canonical(inference, "block").as.integer};
  }

  // With one scale and one zero point.
  std::optional<Bytes> uniform_bytes_of(EdgeId edge) const {
    const std::optional<Bytes> bytes = bytes_of(edge);
    const auto is_single = [&](EdgeId factor) { return graph_.desc(factor).rank() == 0; };
    return bytes && bytes->bits == 8 && is_single(bytes->scale) && is_single(bytes->zero)
               ? bytes
               : std::nullopt;
  }

  // Constant bytes, with their scales and zero points as one row for each index of `axis`.
  std::optional<Bytes> weights_of(const Node& user, EdgeId edge, int axis) {
    std::optional<Bytes> bytes = graph_.edges[edge].is_constant ? bytes_of(edge) : std::nullopt;
    if (!bytes || ((bytes->bits != 8 || bytes->block > 0) && axis != 0)) return std::nullopt;
    if (bytes->block > 0) return bytes;
    const int rank = graph_.desc(edge).rank();
    const int64_t filters = graph_.desc(edge).extent(axis);
    for (EdgeId* factor : {&bytes->scale, &bytes->zero}) {
      const int64_t count = graph_.desc(*factor).elements();
      const int own = axis - rank + graph_.desc(*factor).rank();
      if (count != 1 && (own < 0 || graph_.desc(*factor).extent(own) != count)) return std::nullopt;
      *factor = emit_for(user, "reshape", {*factor}, {named("shape", Shape{count, 1})});
      *factor = emit_for(user, "broadcast_to", {*factor}, {named("shape", Shape{filters, 1})});
    }
    return bytes;
  }

  bool emit_instead(const Node& old, Node fresh) {
    if (!may_replace(old, fresh)) return false;
    graph_.emit(context_, std::move(fresh));
    return true;
  }

  bool join_product(const Node& product) {
    EdgeId matrix = product.inputs[1];
    if (graph_.desc(matrix).rank() != 2) return false;
    int axis = 1;
    while (const Node* transpose = maker(matrix, "transpose")) {
      const registry::Inference inference = NodeCall(graph_, *transpose).infer(context_);
      const od_value& axes = canonical(inference, "axes");
      if (axes.kind == OD_NONE || axes.as.integers[0] % 2 != 0) axis = 1 - axis;
      matrix = transpose->inputs[0];
    }
    std::optional<Bytes> w = weights_of(product, matrix, axis);
    if (!w) return false;
    if (axis == 1) w->values = emit_for(product, "transpose", {w->values});
    EdgeIds inputs{product.inputs[0], w->values, w->scale, w->zero};
    if (const auto x = uniform_bytes_of(inputs[0]); x && w->bits == 8 && w->block == 0)
      inputs = {x->values, w->values, w->scale, w->zero, x->scale, x->zero};
    return emit_instead(product, node_for(product, "quantized_matmul", inputs,
                                          {named("bits", w->bits), named("block", w->block)}));
  }

  bool join_convolution(const Node& conv) {
    const std::optional<Bytes> x = uniform_bytes_of(conv.inputs[0]);
    const std::optional<Bytes> w = x ? weights_of(conv, conv.inputs[1], 0) : std::nullopt;
    if (!x || !w || w->bits != 8 || w->block > 0 ||
        !emit_instead(conv, node_for(conv, "quantized_conv",
                                     {x->values, w->values, w->scale, w->zero, x->scale, x->zero},
                                     conv.attributes))) {
      return false;
    }
    if (conv.inputs.size() > 2)
      graph_.emit(context_, bias_added(conv, graph_.nodes.back().outputs[0]));
    return true;
  }

  // Otherwise the whole table would be kept as floats.
  bool join_lookup(const Node& gather) {
    const std::optional<Bytes> table = uniform_bytes_of(gather.inputs[0]);
    if (!table || !graph_.edges[gather.inputs[0]].is_constant) return false;
    const EdgeId rows =
        emit_for(gather, "gather", {table->values, gather.inputs[1]}, gather.attributes);
    emit_for(gather, "dequantize", {rows, table->scale, table->zero});
    return true;
  }

  // Sums that are only wanted as floats.
  bool join_cast(const Node& cast) {
    for (const char* op : {"quantized_matmul", "quantized_conv"}) {
      const Node* sums = sole_maker(cast.inputs[0], op);
      if (sums == nullptr || sums->is_open()) continue;
      Node fresh = *sums;
      std::erase_if(fresh.attributes, [](const Value& value) { return value.key() == "dtype"; });
      graph_.emit(context_, std::move(fresh));
      return true;
    }
    return false;
  }
};

}  // namespace

bool join_quantized(Context& context, Graph& graph) {
  return QuantizedJoiner(context, graph).run();
}

}  // namespace opdock::core
