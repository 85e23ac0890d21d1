#include "core/partitions/subgraph.hpp"

#include <unordered_map>

#include "registry/offers.hpp"

namespace opdock::core {

Subgraph::Subgraph(const Graph& whole, std::span<const int> nodes, std::span<const int> uses) {
  std::unordered_map<EdgeId, EdgeId> own;
  const auto add = [&](EdgeId outer) {
    const Edge& edge = whole.edges[outer];
    in_whole.push_back(outer);
    return own[outer] = graph.add_edge(
               {.desc = Descriptor::make(Desc::plain(*edge.desc), edge.desc->device()->processor()),
                .is_constant = edge.is_constant});
  };
  for (const int index : nodes) {
    Node node = whole.nodes[index];
    for (EdgeId& input : node.inputs) {
      if (!own.contains(input))
        (whole.edges[input].is_constant ? constants : inputs).push_back(add(input));
      input = own[input];
    }
    for (EdgeId& output : node.outputs) output = add(output);
    graph.nodes.push_back(std::move(node));
  }
  const std::vector<int> uses_inside = graph.uses();
  for (const Node& node : graph.nodes) {
    for (const EdgeId output : node.outputs) {
      if (uses[in_whole[output]] > uses_inside[output]) graph.results.push_back(output);
    }
  }
}

std::string recipe_of(const Context& context, const Subgraph& subgraph, bool at_any_size) {
  const Graph& graph = subgraph.graph;
  std::string recipe;
  const auto add_ids = [&](const EdgeIds& edges) {
    recipe += text(Shape(edges.begin(), edges.end()));
  };
  for (const Edge& edge : graph.edges) {
    recipe += text(name_of(edge.desc->dtype()), edge.is_constant ? "=" : "", edge.desc->rank());
    if (edge.is_constant || !at_any_size) recipe += text(edge.desc->shape());
  }
  for (const Node& node : graph.nodes) {
    recipe += text('\n', node.op->name);
    add_ids(node.inputs);
    for (const Value& attribute : node.attributes) recipe += recipe_of(attribute);
    const NodeCall call(graph, node);
    const registry::Inference inference = call.infer(context);
    for (const od_value& attribute : inference.attributes())
      recipe += recipe_of(Value(od_get_api(), attribute));
  }
  add_ids(graph.results);
  return recipe;
}

std::vector<DescriptorRef> results_at(const Subgraph& subgraph, const od_signature& call,
                                      const Device& cpu) {
  const Graph& graph = subgraph.graph;
  std::vector<DescriptorRef> descs(graph.edges.size());
  std::ranges::transform(graph.edges, descs.begin(), &Edge::desc);
  const auto resize = [&](EdgeId edge, const DescView& desc) {
    if (!std::ranges::equal(desc.shape(), descs[edge]->shape()))
      descs[edge] = Descriptor::make(Desc::plain(desc), &cpu);
  };
  for (size_t i = 0; i < subgraph.inputs.size(); ++i) resize(subgraph.inputs[i], call.inputs[i]);

  for (const Node& node : graph.nodes) {
    const auto is_same = [&](EdgeId edge) { return descs[edge] == graph.edges[edge].desc; };
    if (std::ranges::all_of(node.inputs, is_same)) continue;
    const NodeCall compiled(graph, node);
    NodeCall resized(graph, node);
    for (size_t i = 0; i < node.inputs.size(); ++i) resized.set_input(i, *descs[node.inputs[i]]);
    const registry::Inference before(od_get_api(), compiled.get(), cpu, *call.machine);
    const registry::Inference now(od_get_api(), resized.get(), cpu, *call.machine);
    if (now.results().size() != node.outputs.size() ||
        !registry::same_attributes(before.attributes(), now.attributes())) {
      fail(OD_UNSUPPORTED, node.op->name, " has other attributes at this size");
    }
    for (size_t i = 0; i < node.outputs.size(); ++i)
      resize(node.outputs[i], *now.results()[i].desc);
  }
  std::vector<DescriptorRef> results;
  for (const EdgeId edge : graph.results) results.push_back(descs[edge]);
  return results;
}

}  // namespace opdock::core
