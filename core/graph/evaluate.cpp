#include "core/graph/evaluate.hpp"

#include "core/base/override.hpp"
#include "core/eager/call.hpp"

namespace opdock::core {
namespace {

// If `spends`, nothing later needs the first input, so an update may be made in place.
void evaluate(Context& context, const Node& node, EdgeValues& values, bool spends) {
  Few<Tensor*> inputs;
  for (const EdgeId input : node.inputs) inputs.push_back(values[input].get());
  Few<TensorRef> outputs(node.outputs.size());
  if (node.wanted_layout && inputs[0]->desc().is_dense(*node.wanted_layout)) {
    outputs[0] = inputs[0];
  } else if (spends && (node.is("slice_update") || node.is("scatter"))) {
    const LentValues attributes(node.attributes);
    outputs[0] = std::move(values[node.inputs[0]]);
    update_values(context, *node.op, {outputs.data(), 1}, span_of(inputs),
                  {attributes.data(), node.attributes.size()});
  } else {
    const LentValues attributes(node.attributes);
    call_eagerly(context, *node.op, span_of(inputs), {attributes.data(), node.attributes.size()},
                 {outputs.data(), outputs.size()});
  }
  for (size_t i = 0; i < outputs.size(); ++i) values[node.outputs[i]] = std::move(outputs[i]);
}

}  // namespace

EdgeValues source_values(const Graph& graph, Inputs arguments,
                         std::span<const TensorRef> parameters) {
  EdgeValues values(graph.edges.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const Edge& edge = graph.edges[i];
    if (edge.source == Edge::Source::kArgument && !arguments.empty())
      values[i] = arguments[edge.index];
    if (edge.source == Edge::Source::kParameter) values[i] = parameters[edge.index];
    if (edge.source == Edge::Source::kLiteral) values[i] = graph.literals[edge.index];
  }
  return values;
}

void evaluate(Context& context, std::span<const Node> nodes, EdgeValues& values,
              const EdgeIds& kept, const std::function<void(const Node&)>& after) {
  std::vector<const Node*> last_use(values.size());
  for (const Node& node : nodes) {
    for (const EdgeId input : node.inputs) last_use[input] = &node;
    for (const EdgeId output : node.outputs) last_use[output] = &node;
  }
  for (const EdgeId edge : kept) last_use[edge] = nullptr;

  for (const Node& node : nodes) {
    const AtSite at(context, *node.site);
    try {
      evaluate(context, node, values,
               !node.inputs.empty() && last_use[node.inputs[0]] == &node &&
                   !values[node.inputs[0]]->is_tracked() &&
                   std::ranges::count(node.inputs, node.inputs[0]) == 1);
      if (after) after(node);
    } catch (const Error& error) {
      at.rethrow(error);
    }
    for (const EdgeIds* edges : {&node.inputs, &node.outputs}) {
      for (const EdgeId edge : *edges) {
        if (last_use[edge] == &node) values[edge].reset();
      }
    }
  }
}

EdgeValues evaluate_constants(Context& context, const Graph& graph, std::span<const Node> nodes,
                              std::span<const TensorRef> parameters, const EdgeIds& edges) {
  std::vector<bool> is_needed(graph.edges.size());
  for (const EdgeId edge : edges) is_needed[edge] = true;
  std::vector<Node> needed;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](EdgeId edge) { return bool{is_needed[edge]}; })) {
      continue;
    }
    for (const EdgeId input : node->inputs) is_needed[input] = true;
    needed.push_back(*node);
  }
  std::ranges::reverse(needed);

  EdgeValues values = source_values(graph, {}, parameters);
  // Like folding, this is no part of any one call.
  const Override unobserved(context.observer, nullptr);
  evaluate(context, needed, values, edges);
  return values;
}

}  // namespace opdock::core
