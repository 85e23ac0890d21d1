#include <map>

#include "core/graph/passes/passes.hpp"
#include "core/graph/scales.hpp"

namespace opdock::core {
namespace {

// Whether `factor` is a constant of the dtype of `x` that varies, if at all, only with its channel.
bool is_per_channel(const Edge& factor, const Descriptor& x) {
  const Descriptor& desc = *factor.desc;
  // A folded 16-bit constant would be rounded once more, which shows.
  if (!factor.is_constant || !is_float(x.dtype()) || size_of(x.dtype()) < 4 ||
      desc.dtype() != x.dtype() || desc.rank() > x.rank()) {
    return false;
  }
  for (int axis = 0; axis < desc.rank(); ++axis) {
    const int64_t extent = desc.extent(axis);
    if (extent != 1 && (axis + x.rank() - desc.rank() != 1 || extent != x.extent(1))) return false;
  }
  return true;
}

// None unless input `side` of the node is scaled or shifted by a constant for each channel.
std::optional<Scaling> scaling_of(const Graph& graph, const Node& node, int side) {
  const bool commutes = node.is("add") || node.is("multiply");
  if (!commutes && (side != 0 || !(node.is("subtract") || node.is("divide")))) return std::nullopt;
  const EdgeId factor = node.inputs[1 - side];
  const Descriptor& x = graph.desc(node.inputs[side]);
  if (x.rank() < 3 || !is_per_channel(graph.edges[factor], x)) return std::nullopt;
  using enum Scaling::Kind;
  return Scaling{factor, node.is("multiply") ? kMultiply : node.is("divide") ? kDivide : kShift};
}

bool has_constant_weights(const Graph& graph, const Node& node) {
  return (node.is("conv") ||
          (node.is("conv_transpose") && !graph.desc(node.inputs[1]).is_empty())) &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](EdgeId edge) { return graph.edges[edge].is_constant; });
}

struct Candidates {
  ScaleChain scalings;
  EdgeIds weights;  // for each edge, those of the convolution that it scales or shifts, or kNone
};

Candidates find_candidates(const Graph& graph) {
  Candidates found{{}, EdgeIds(graph.edges.size(), kNone)};
  for (const Node& node : graph.nodes) {
    if (has_constant_weights(graph, node)) found.weights[node.outputs[0]] = node.inputs[1];
    for (const int side : {0, 1}) {
      const std::optional<Scaling> scaling = scaling_of(graph, node, side);
      if (!scaling) continue;
      found.scalings.push_back(*scaling);
      const EdgeId weights = found.weights[node.inputs[side]];
      if (weights == kNone) continue;
      found.weights[node.outputs[0]] = weights;
      if (scaling->kind != Scaling::Kind::kShift)
        found.scalings.push_back({weights, Scaling::Kind::kWeights});
    }
  }
  return found;
}

// Turns (x * a + b) * c + d into x * (a * c) + (b * c + d), where a relu and a convolution follow.
// That rounds otherwise, which matters little in such a layer but may be the point elsewhere.
void merge_scales(Context& context, Graph& graph, const Magnitudes& magnitudes) {
  const std::vector<int> uses = graph.uses();
  const std::vector<int> producers = graph.producers();
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const auto chain_to = [&](int index) {
    std::vector<Node*> chain;
    for (const char* op : {"add", "multiply", "add", "multiply"}) {
      if (index == kNone || nodes[index].op == nullptr || !nodes[index].is(op)) break;
      Node& node = nodes[index];
      const Edge& factor = graph.edges[node.inputs[1]];
      if (factor.desc->elements() == 1 || !is_per_channel(factor, graph.desc(node.inputs[0])) ||
          (!chain.empty() && uses[node.outputs[0]] != 1)) {
        break;
      }
      chain.insert(chain.begin(), &node);
      index = producers[node.inputs[0]];
    }
    return chain;
  };
  std::vector<std::vector<Node>> merged(nodes.size());
  for (const Node& conv : nodes) {
    const int relu = conv.op != nullptr && conv.is("conv") ? producers[conv.inputs[0]] : kNone;
    if (relu == kNone || nodes[relu].op == nullptr || !nodes[relu].is("relu")) continue;
    const int index = producers[nodes[relu].inputs[0]];
    const std::vector<Node*> chain = chain_to(index);
    if (chain.size() < 4) continue;
    ScaleChain scalings;
    for (const Node* node : chain) scalings.push_back(scaling_of(graph, *node, 0).value());
    if (!magnitudes.allow(scalings)) continue;
    graph.folded_scales.push_back(std::move(scalings));
    const auto emit = [&](const Node* like, EdgeId a, EdgeId b) {
      return graph.emit(context, {like->op, {a, b}, {}, nodes[index].site});
    };
    const auto factor = [&](int i) { return chain[i]->inputs[1]; };
    const EdgeId scale = emit(chain[0], factor(0), factor(2));
    const EdgeId shift = emit(chain[1], emit(chain[0], factor(1), factor(2)), factor(3));
    emit(chain[1], emit(chain[0], chain[0]->inputs[0], scale), shift);
    graph.nodes.back().outputs = nodes[index].outputs;
    merged[index] = std::exchange(graph.nodes, {});
    for (Node* node : chain) node->op = nullptr;
  }
  graph.nodes.reserve(nodes.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (nodes[index].op != nullptr) graph.nodes.push_back(std::move(nodes[index]));
    std::ranges::move(merged[index], std::back_inserter(graph.nodes));
  }
}

// With stride 1, a conv_transpose is a conv with mirrored weights, which has more kernels and
// fuses.
void mirror(Context& context, Graph& graph, Node& node) {
  if (node.is_open() || !rules_for(context, node).empty() ||
      !rules_at(context, node, "conv").empty())
    return;
  const NodeCall call(graph, node);
  const registry::Inference inference = call.infer(context);
  const auto list = [&](const char* name) { return canonical_ints(inference, name); };
  const Ints stored = graph.desc(node.inputs[1]).shape();
  const size_t spatial = stored.size() - 2;
  Shape padding(2 * spatial);
  for (size_t i = 0; i < spatial; ++i) {
    const int64_t margin = (stored[i + 2] - 1) * list("dilation")[i];
    padding[i] = margin - list("padding")[i];
    padding[spatial + i] = margin - list("padding")[spatial + i] + list("output_padding")[i];
  }
  if (std::ranges::max(list("stride")) > 1 || std::ranges::min(padding) < 0) return;

  const int64_t groups = canonical(inference, "groups").as.integer;
  const Shape grouped{groups, stored[0] / groups, stored[1], element_count(stored.subspan(2))};
  Shape shape(stored.begin(), stored.end());
  shape[0] = groups * grouped[2];
  shape[1] = grouped[1];
  Node conv{
      &context.runtime().op("conv"),
      node.inputs,
      {named("padding", padding), named("dilation", list("dilation")), named("groups", groups)},
      node.site,
      node.outputs};
  const auto apply = [&](const char* op, std::vector<Value> attributes) {
    conv.inputs[1] = graph.emit(
        context, {&context.runtime().op(op), {conv.inputs[1]}, std::move(attributes), node.site});
  };
  // The copies spare reshape a reorder, which the policy might forbid.
  apply("copy", {named("layout", "plain")});
  apply("reshape", {named("shape", grouped)});
  apply("slice", {named("axes", Shape{3}), named("begin", Shape{-1}),
                  named("end", Shape{INT64_MIN}), named("step", Shape{-1})});
  apply("transpose", {named("axes", Shape{0, 2, 1, 3})});
  apply("copy", {named("layout", "plain")});
  apply("reshape", {named("shape", shape)});
  node = std::move(conv);
}

class ScaleFolder {
 public:
  ScaleFolder(Context& context, Graph& graph, const Magnitudes& magnitudes, const EdgeIds& weights)
      : context_(context),
        graph_(graph),
        magnitudes_(magnitudes),
        weights_(weights),
        uses_(graph.uses()),
        convs_(graph.edges.size(), kNone) {}

  void run() {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    graph_.nodes.reserve(nodes.size());
    for (Node& node : nodes) {
      if (node.is("conv_transpose") && has_constant_weights(graph_, node))
        mirror(context_, graph_, node);
      for (const int side : {0, 1}) {
        if (extend_chain(node, side)) node = folded(node, side);
      }
      if (has_constant_weights(graph_, node))
        convs_[node.outputs[0]] = static_cast<int>(graph_.nodes.size());
      graph_.nodes.push_back(std::move(node));
    }
    std::erase_if(graph_.nodes, [](const Node& node) { return node.op == nullptr; });
    for (auto& entry : chains_) graph_.folded_scales.push_back(std::move(entry.second));
  }

 private:
  // Whether input `side` is a convolution's result that nothing else uses, and the other a constant
  // that varies only with the channel, and is moderate after those that are folded already.
  bool extend_chain(const Node& node, int side) {
    const std::optional<Scaling> scaling = scaling_of(graph_, node, side);
    if (!scaling) return false;
    const EdgeId result = node.inputs[side];
    if (convs_[result] == kNone || uses_[result] != 1) return false;
    const auto earlier = chains_.find(result);
    ScaleChain chain = earlier != chains_.end() ? earlier->second : ScaleChain();
    chain.push_back(*scaling);
    if (scaling->kind != Scaling::Kind::kShift)
      chain.push_back({weights_[result], Scaling::Kind::kWeights});
    if (!magnitudes_.allow(chain)) return false;
    chains_.erase(result);
    chains_.emplace(node.outputs[0], std::move(chain));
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
      EdgeId spread = factors;
      if (conv.is("conv_transpose")) {
        // Its weights have the filters of one group on axis 1, and the groups along axis 0.
        const Descriptor& weight = graph_.desc(conv.inputs[1]);
        const int64_t groups = y.extent(1) / weight.extent(1);
        spread =
            reshaped("broadcast_to", reshaped("reshape", factors, {groups, 1, weight.extent(1)}),
                     {groups, weight.extent(0) / groups, weight.extent(1)});
        spread = emit(context_.runtime().op("copy"), {spread}, {named("layout", "plain")});
        std::copy_n(weight.shape().begin(), 2, per_filter.begin());
      }
      spread = reshaped("reshape", spread, per_filter);
      const Operator* op = node.op;
      // A second scale goes into the first, which spares a pass over the weights.
      if (const auto first = products_.find(conv.inputs[1]); first != products_.end()) {
        spread = emit(*node.op, {first->second[1], spread});
        conv.inputs[1] = first->second[0];
        op = &context_.runtime().op("multiply");
      }
      const EdgeIds operands{conv.inputs[1], spread};
      conv.inputs[1] = emit(*op, operands);
      if (std::string_view(op->name) == "multiply") products_.emplace(conv.inputs[1], operands);
    } else if (!has_bias) {
      conv.inputs.push_back(node.is("add") ? factors
                                           : emit(context_.runtime().op("negative"), {factors}));
    }
    conv.outputs = node.outputs;
    return conv;
  }

  Context& context_;
  Graph& graph_;
  const Magnitudes& magnitudes_;
  const EdgeIds& weights_;
  std::map<EdgeId, ScaleChain> chains_;  // by the result of the convolution that has them
  std::vector<int> uses_;
  std::vector<int> convs_;  // for each edge, the convolution with constant weights that makes it
  std::unordered_map<EdgeId, EdgeIds> products_;  // scaled weights, with their two factors
};

}  // namespace

void fold_scales(Context& context, Graph& graph, std::span<const TensorRef> parameters) {
  const auto convolves = [](const Node& node) {
    return node.is("conv") || node.is("conv_transpose");
  };
  if (std::ranges::none_of(graph.nodes, convolves)) return;
  const Candidates candidates = find_candidates(graph);
  const Magnitudes magnitudes(context, graph, graph.nodes, parameters, candidates.scalings);
  ScaleFolder(context, graph, magnitudes, candidates.weights).run();
  merge_scales(context, graph, magnitudes);
}

}  // namespace opdock::core
