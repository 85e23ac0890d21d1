// Finds softmax(q k' + mask) v over (batch, heads, steps, size), as exporters spell it: with scales
// on either factor or on the scores, keys and values that are repeated for several heads, and NaN
// weights replaced by zeros.
#include <cmath>
#include <map>

#include "core/graph/instance.hpp"
#include "core/graph/passes/idioms.hpp"

namespace opdock::core {
namespace {

constexpr int kRank = 4;
constexpr double kMostJoinedScale = 0x1p20;

class AttentionFinder : IdiomFinder {
 public:
  AttentionFinder(Context& context, Graph& graph) : IdiomFinder(context, graph) {}

  bool run() {
    std::map<size_t, Match> matches;
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (std::optional<Match> match = match_at(graph_.nodes[index])) matches[index] = *match;
    }
    if (matches.empty()) return false;
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    for (size_t index = 0; index < nodes.size(); ++index) {
      const auto match = matches.find(index);
      if (match != matches.end()) replace(nodes[index], match->second);
      graph_.nodes.push_back(std::move(nodes[index]));
    }
    return true;
  }

 private:
  // A scale that is not a literal, which is applied to the queries instead.
  struct Factor {
    const Operator* op;
    EdgeId edge;
  };
  struct Match {
    EdgeId queries = kNone;
    EdgeId keys = kNone;
    EdgeId values = kNone;
    EdgeId mask = kNone;
    Shape key_axes{0, 1, 3, 2};  // the transpose that makes (steps, size) of `keys`
    double scale = 1;
    std::vector<Factor> factors{};
    bool zeroes_nan = false;
    std::vector<ExtentTie> ties{};
  };

  bool is_float32(EdgeId edge) const { return graph_.desc(edge).dtype() == DType::kFloat32; }
  bool is_batch_of_heads(EdgeId edge) const {
    return is_float32(edge) && graph_.desc(edge).rank() == kRank;
  }

  Shape ints_of(const Node& node, std::string_view name) const {
    const NodeCall call(graph_, node);
    const registry::Inference inference = call.infer(context_);
    const Ints list = canonical_ints(inference, name);
    return {list.begin(), list.end()};
  }

  // Goes back through products and quotients by one number. Without `moves`, only literal ones.
  EdgeId unscaled(EdgeId edge, bool moves, Match& match) const {
    const Node* node = sole_maker(edge, "multiply");
    if (node == nullptr) node = sole_maker(edge, "divide");
    if (node == nullptr) return edge;
    const int side = node->is("multiply") && !is_batch_of_heads(node->inputs[0]) ? 1 : 0;
    const EdgeId factor = node->inputs[1 - side];
    const Descriptor& desc = graph_.desc(factor);
    if (!is_batch_of_heads(node->inputs[side]) || !is_float32(factor) || desc.elements() != 1 ||
        desc.rank() >= kRank) {
      return edge;
    }
    if (const std::optional<float> number = number_in(factor)) {
      const double scale = node->is("divide") ? match.scale / *number : match.scale * *number;
      if (!(std::abs(scale) <= kMostJoinedScale && std::abs(scale) >= 1 / kMostJoinedScale))
        return edge;
      match.scale = scale;
    } else if (moves) {
      match.factors.push_back({node->op, factor});
      for (int axis = 0; axis < desc.rank(); ++axis) match.ties.push_back({factor, axis});
    } else {
      return edge;
    }
    return match.factors.size() < kRank ? unscaled(node->inputs[side], moves, match)
                                        : node->inputs[side];
  }

  // The x of reshape(broadcast_to(expand_dims(x, 2))), if that repeats each of its heads; else
  // kNone.
  EdgeId unrepeated(EdgeId edge, Match& match) const {
    const Node* merge = maker(edge, "reshape");
    const Node* spread = merge != nullptr ? maker(merge->inputs[0], "broadcast_to") : nullptr;
    const Node* gap = spread != nullptr ? maker(spread->inputs[0], "expand_dims") : nullptr;
    if (gap == nullptr || gap->is_open() || !is_batch_of_heads(gap->inputs[0])) return kNone;
    const EdgeId x = gap->inputs[0];
    const EdgeId wide = merge->inputs[0];
    const Shape& axes = gap->attributes[0].kind() == OD_INTS ? gap->attributes[0].ints()
                                                             : Shape{gap->attributes[0].integer()};
    if ((axes != Shape{2} && axes != Shape{-3}) || graph_.desc(wide).rank() != kRank + 1)
      return kNone;
    const std::array<ExtentTie, 7> ties{{{x, 0, wide, 0},
                                         {x, 1, wide, 1},
                                         {x, 2, wide, 3},
                                         {x, 3, wide, 4},
                                         {x, 0, edge, 0},
                                         {x, 2, edge, 2},
                                         {x, 3, edge, 3}}};
    const auto holds = [&](const ExtentTie& tie) {
      return graph_.desc(tie.edge).extent(tie.axis) ==
             graph_.desc(tie.other).extent(tie.other_axis);
    };
    if (!std::ranges::all_of(ties, holds)) return kNone;
    match.ties.insert(match.ties.end(), ties.begin(), ties.end());
    return x;
  }

  // The edge that softmax gives, from that of the weights.
  EdgeId unguarded(EdgeId weights, Match& match) const {
    const Node* choice = sole_maker(weights, "where");
    const Node* test = choice != nullptr ? sole_maker(choice->inputs[0], "isnan") : nullptr;
    match.zeroes_nan = test != nullptr && test->inputs[0] == choice->inputs[2] &&
                       is_number(choice->inputs[1], 0) &&
                       graph_.desc(choice->inputs[1]).rank() <= kRank;
    return match.zeroes_nan ? choice->inputs[2] : weights;
  }

  // The product of queries and keys behind the scores, or null.
  const Node* product_behind(EdgeId scores, Match& match) const {
    const Node* sum = sole_maker(scores, "add");
    for (int side = 0; side < (sum != nullptr ? 2 : 1); ++side) {
      Match tried = match;
      const Node* product =
          sole_maker(unscaled(sum != nullptr ? sum->inputs[side] : scores, true, tried), "matmul");
      if (product == nullptr) continue;
      if (sum != nullptr) tried.mask = sum->inputs[1 - side];
      match = std::move(tried);
      return product;
    }
    return nullptr;
  }

  void take_keys(EdgeId transposed, Match& match) const {
    match.keys = unscaled(transposed, true, match);
    const Node* turn = maker(match.keys, "transpose");
    if (turn == nullptr || turn->is_open()) return;
    match.key_axes = ints_of(*turn, "axes");
    std::swap(match.key_axes[2], match.key_axes[3]);
    match.keys = turn->inputs[0];
    if (!std::ranges::is_sorted(match.key_axes)) return;
    match.keys = unscaled(match.keys, true, match);
    const EdgeId keys = unrepeated(match.keys, match);
    const EdgeId values = unrepeated(match.values, match);
    if (keys == kNone || values == kNone) return;
    match.keys = keys;
    match.values = values;
  }

  std::optional<Match> match_at(const Node& node) const {
    if (node.outputs.size() != 1 || maker(node.outputs[0], "matmul") == nullptr ||
        !std::ranges::all_of(node.inputs, [&](EdgeId edge) { return is_batch_of_heads(edge); })) {
      return std::nullopt;
    }
    Match match{.values = node.inputs[1]};
    const EdgeId weights = unguarded(node.inputs[0], match);
    const Node* softmax = maker(weights, "softmax");
    if (softmax == nullptr || softmax->is_open() || uses_[weights] != (match.zeroes_nan ? 2 : 1) ||
        ints_of(*softmax, "axes") != Shape{graph_.desc(weights).rank() - 1}) {
      return std::nullopt;
    }
    const Node* product = product_behind(softmax->inputs[0], match);
    if (product == nullptr || !is_batch_of_heads(product->inputs[0]) ||
        !is_batch_of_heads(product->inputs[1]) ||
        (match.mask != kNone && !is_float32(match.mask))) {
      return std::nullopt;
    }
    match.queries = unscaled(product->inputs[0], false, match);
    take_keys(product->inputs[1], match);
    const Node* choice = maker(match.mask, "where");
    if (choice != nullptr && graph_.desc(choice->inputs[0]).dtype() == DType::kBool &&
        is_number(choice->inputs[1], 0) && is_number(choice->inputs[2], -HUGE_VAL)) {
      match.mask = choice->inputs[0];
    }
    return match;
  }

  // What it emits is dead if the node stays as it is.
  void replace(Node& node, Match match) {
    const auto emit = [&](const Operator& op, EdgeIds inputs, std::vector<Value> attributes) {
      return graph_.emit(context_, {&op, std::move(inputs), std::move(attributes), node.site});
    };
    for (const auto& [op, factor] : match.factors)
      match.queries = emit(*op, {match.queries, factor}, {});
    if (!std::ranges::is_sorted(match.key_axes))
      match.keys =
          emit(context_.runtime().op("transpose"), {match.keys}, {named("axes", match.key_axes)});
    Node attention{
        &context_.runtime().op("attention"),
        {match.queries, match.keys, match.values},
        {named("scale", match.scale), named("zeroes", match.zeroes_nan ? "nan" : "none")},
        node.site,
        node.outputs};
    if (match.mask != kNone) attention.inputs.push_back(match.mask);
    try {
      const NodeCall call(graph_, attention);
      const registry::Inference inference = call.infer(context_);
      if (!std::ranges::equal(inference.results()[0].desc->shape(),
                              graph_.desc(node.outputs[0]).shape()) ||
          !has_kernel(attention)) {
        return;
      }
    } catch (const Error& error) {
      if (is_misfit(error)) return;  // the products broadcast in a way that attention does not
      throw;
    }
    node = std::move(attention);
    graph_.ties.insert(graph_.ties.end(), match.ties.begin(), match.ties.end());
  }
};

}  // namespace

bool join_attention(Context& context, Graph& graph) {
  const auto is_softmax = [](const Node& node) { return node.is("softmax"); };
  return std::ranges::any_of(graph.nodes, is_softmax) && AttentionFinder(context, graph).run();
}

}  // namespace opdock::core
