// What exporters spell out in several nodes, but kernels do better as one.
#include <numbers>

#include "core/graph/passes/idioms.hpp"
#include "core/graph/passes/passes.hpp"

namespace opdock::core {
namespace {

class IdiomRewriter : IdiomFinder {
 public:
  IdiomRewriter(Context& context, Graph& graph) : IdiomFinder(context, graph) {}

  void run() {
    for (Node& node : graph_.nodes) join_gelu(node);
    std::vector<bool> is_shuffle(graph_.edges.size());
    for (const Node& node : graph_.nodes) {
      if (node.is("conv") && merges_shuffled_channels(node.inputs[0]))
        is_shuffle[node.inputs[0]] = true;
    }
    for (Node& node : std::exchange(graph_.nodes, {})) {
      if (node.is("reshape") && is_shuffle[node.outputs[0]]) keep_channels_last(node);
      if (!node.is("matmul")) widen_constants(node);
      graph_.nodes.push_back(std::move(node));
    }
    if (has_joined_) drop_dead(graph_);
  }

 private:
  // The operand beside `number`, or kNone.
  EdgeId beside(const Node* node, double number) const {
    if (node == nullptr) return kNone;
    if (is_number(node->inputs[1], number)) return node->inputs[0];
    return !node->is("divide") && is_number(node->inputs[0], number) ? node->inputs[1] : kNone;
  }

  // The x of 1 + erf(x / sqrt(2)), or kNone.
  EdgeId gated_by(EdgeId gate) const {
    const Node* erf = sole_maker(beside(sole_maker(gate, "add"), 1), "erf");
    if (erf == nullptr) return kNone;
    const EdgeId x = beside(sole_maker(erf->inputs[0], "divide"), std::numbers::sqrt2);
    return x != kNone ? x : beside(sole_maker(erf->inputs[0], "multiply"), 1 / std::numbers::sqrt2);
  }

  // The product of x, a half and that gate, in any order.
  void join_gelu(Node& node) {
    if (!node.is("multiply")) return;
    for (const int side : {0, 1}) {
      const Node* inner = sole_maker(node.inputs[side], "multiply");
      if (inner == nullptr) continue;
      std::array factors{node.inputs[1 - side], inner->inputs[0], inner->inputs[1]};
      std::ranges::sort(factors);
      do {
        const auto [x, half, gate] = factors;
        if (gated_by(gate) != x || !is_number(half, 0.5)) continue;
        Node gelu{&context_.runtime().op("gelu"), {x}, {}, node.site, node.outputs};
        if (!std::ranges::equal(graph_.desc(x).shape(), graph_.desc(node.outputs[0]).shape()) ||
            !has_kernel(gelu)) {
          return;
        }
        node = std::move(gelu);
        has_joined_ = true;
        return;
      } while (std::ranges::next_permutation(factors).found);
    }
  }

  // Whether a reshape makes the edge's channels from axes 1 and 2 of a transpose.
  bool merges_shuffled_channels(EdgeId edge) const {
    const Node* reshape = sole_maker(edge, "reshape");
    if (reshape == nullptr || sole_maker(reshape->inputs[0], "transpose") == nullptr) return false;
    const Ints split = graph_.desc(reshape->inputs[0]).shape();
    const Ints merged = graph_.desc(edge).shape();
    return split.size() == merged.size() + 1 && split[0] == merged[0] &&
           std::ranges::equal(split.subspan(3), merged.subspan(2));
  }

  // The reshape would copy its input to the plain layout, and the convolution then to another.
  void keep_channels_last(Node& reshape) {
    Layout layout = Layout::plain(graph_.desc(reshape.inputs[0]).rank());
    std::rotate(layout.order.begin() + 1, layout.order.begin() + 3, layout.order.end());
    reshape.inputs[0] = graph_.emit(context_, {.op = context_.runtime().ops().copy,
                                               .inputs = {reshape.inputs[0]},
                                               .attributes = {named("layout", layout.tag())},
                                               .site = reshape.site,
                                               .wanted_layout = layout});
  }

  // Passes and fusers look for operands of one dtype. A product may keep its weights narrow.
  void widen_constants(Node& node) {
    const auto is_narrow = [&](EdgeId edge) {
      const DType dtype = graph_.desc(edge).dtype();
      return graph_.edges[edge].is_constant && is_float(dtype) && size_of(dtype) == 2;
    };
    if (node.is_open() || std::ranges::none_of(node.inputs, is_narrow)) return;
    const NodeCall call(graph_, node);
    const registry::Inference inference = call.infer(context_);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_narrow(node.inputs[i]) && inference.input_dtype(i) == DType::kFloat32)
        node.inputs[i] =
            emit_for(node, "cast", {node.inputs[i]}, {named("dtype", int64_t{OD_FLOAT32})});
    }
  }

  bool has_joined_ = false;
};

}  // namespace

void rewrite_idioms(Context& context, Graph& graph) {
  if (join_quantized(context, graph)) drop_dead(graph);
  if (join_attention(context, graph)) drop_dead(graph);
  IdiomRewriter(context, graph).run();
}

}  // namespace opdock::core
