// What the rewriters of idioms share: ways to walk a graph backwards.
#pragma once

#include "core/eager/host_data.hpp"
#include "core/graph/graph.hpp"
#include "core/graph/passes/options.hpp"

namespace opdock::core {

// It knows the nodes that the graph has when it is made.
class IdiomFinder {
 protected:
  IdiomFinder(Context& context, Graph& graph)
      : context_(context),
        graph_(graph),
        options_(context),
        producers_(graph.producers()),
        uses_(graph.uses()) {}

  // Null unless a call of `op` makes the edge, and no rule of the policy may see that.
  const Node* maker(EdgeId edge, std::string_view op) const {
    if (edge == kNone || producers_[edge] == kNone) return nullptr;
    const Node& node = graph_.nodes[producers_[edge]];
    return node.is(op) && rules_for(context_, node).empty() ? &node : nullptr;
  }
  // The same, for one use.
  const Node* sole_maker(EdgeId edge, std::string_view op) const {
    return edge != kNone && uses_[edge] == 1 ? maker(edge, op) : nullptr;
  }

  // None unless it is a literal of one float32.
  std::optional<float> number_in(EdgeId id) const {
    const Edge& edge = graph_.edges[id];
    if (edge.source != Edge::Source::kLiteral || !edge.is_constant || edge.desc->elements() != 1 ||
        edge.desc->dtype() != DType::kFloat32) {
      return std::nullopt;
    }
    float value = 0;
    read(context_, *graph_.literals[edge.index], std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  bool is_number(EdgeId id, double number) const {
    return number_in(id) == static_cast<float>(number);
  }

  bool has_kernel(const Node& node) { return !options_.of(NodeCall(graph_, node).get()).empty(); }
  // It must have one.
  double kernel_ns(const Node& node) {
    return options_.of(NodeCall(graph_, node).get())[0].kernel_ns;
  }
  // Whether the policy likes the backend that would take `fresh` no less than that of `old`, and
  // it is no fallback.
  bool may_replace(const Node& old, const Node& fresh) {
    const auto standing = [&](const Node& node) {
      const std::vector<Option>& options = options_.of(NodeCall(graph_, node).get());
      return options.empty() ? SIZE_MAX : options[0].standing;
    };
    const registry::Policy& policy = context_.dispatcher().policy();
    const auto may_decide = [&](const registry::Rule* rule) {
      return rule->may_match(&graph_.desc(old.inputs[0]));
    };
    return standing(fresh) <= std::min(standing(old), policy.prefer.size()) &&
           std::ranges::none_of(rules_for(context_, old), may_decide);
  }

  // A node that serves `user`, and stands where that does.
  Node node_for(const Node& user, const char* op, EdgeIds inputs,
                std::vector<Value> attributes = {}) const {
    return {&context_.runtime().op(op), std::move(inputs), std::move(attributes), user.site};
  }
  EdgeId emit_for(const Node& user, const char* op, EdgeIds inputs,
                  std::vector<Value> attributes = {}) {
    return graph_.emit(context_, node_for(user, op, std::move(inputs), std::move(attributes)));
  }

  // The node that adds the bias of `conv` to sums that lack it.
  Node bias_added(const Node& conv, EdgeId sums) {
    Shape channels(graph_.desc(sums).rank() - 1, 1);
    channels[0] = graph_.desc(sums).extent(1);
    return node_for(
        conv, "add",
        {sums, emit_for(conv, "reshape", {conv.inputs[2]}, {named("shape", channels)})});
  }

  Context& context_;
  Graph& graph_;
  OptionCache options_;
  std::vector<int> producers_;
  std::vector<int> uses_;
};

// Makes one node of each attention that is spelled out. Returns whether it has found any.
bool join_attention(Context& context, Graph& graph);
// Has products and convolutions of dequantized operands take the integers. Likewise.
bool join_quantized(Context& context, Graph& graph);

}  // namespace opdock::core
