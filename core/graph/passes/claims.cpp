#include "core/graph/passes/claims.hpp"

#include <map>

namespace opdock::core {
namespace {

// A node in its C form.
struct LentNode {
  LentNode(const Context& context, const Graph& graph, const Node& node)
      : call(graph, node),
        inference(call.infer(context)),
        signature(*node.op, inference.attributes(), context.dispatcher().machine()) {
    Few<const Descriptor*> outputs;
    for (const EdgeId output : node.outputs) outputs.push_back(&graph.desc(output));
    raw = {sizeof raw, node.op->flags, signature.with(call.get().inputs, outputs),
           node.inputs.data(), node.outputs.data()};
  }

  NodeCall call;
  registry::Inference inference;
  registry::LentSignature signature;
  od_node raw{};
};

}  // namespace

Claims::Claims(Context& context, const Graph& graph) : context_(context), graph_(graph) {
  const auto& plugins = context.dispatcher().catalog().plugins();
  if (std::ranges::all_of(plugins, [](const auto* plugin) { return plugin->fusers.empty(); }))
    return;

  const std::vector<int> producers = graph.producers();
  const std::vector<int> uses = graph.uses();
  for (size_t i = 0; i < graph.edges.size(); ++i) {
    edges_.push_back({sizeof(od_edge), graph.edges[i].is_constant ? OD_EDGE_CONSTANT : 0,
                      producers[i], uses[i]});
  }
  std::vector<const od_edge*> edges(edges_.size());
  std::iota(edges.begin(), edges.end(), edges_.data());
  std::deque<LentNode> nodes;
  std::vector<const od_node*> pointers;
  for (const Node& node : graph.nodes)
    pointers.push_back(&nodes.emplace_back(context, graph, node).raw);
  const od_graph raw{sizeof raw, static_cast<int32_t>(nodes.size()), std::ssize(edges_),
                     pointers.data(), edges.data()};

  for (const registry::Plugin* plugin : plugins) {
    for (const od_fuser_def& fuser : plugin->fusers) {
      try {
        check(od_get_api(), fuser.claim(fuser.state, &raw, this));
        throw_mistake();
      } catch (const Error& error) {
        fail(OD_FAILED, "the fuser ", plugin->name, '/', fuser.name, " failed: ", error.what());
      }
    }
  }
}

void Claims::add(const od_claim* foreign) {
  const od_claim raw = registry::read_sized(foreign, "the claim");
  const auto nodes = given(raw.nodes, raw.node_count, "the claim's nodes");
  const auto inputs = given(raw.inputs, raw.input_count, "the claim's inputs");
  const Attributes attributes =
      given(raw.attributes, raw.attribute_count, "the claim's attributes");
  CheckedClaim claim{{nodes.begin(), nodes.end()},
                     {&context_.dispatcher().catalog().op(given(raw.op, "the claim's operator")),
                      {inputs.begin(), inputs.end()}}};
  std::ranges::sort(claim.nodes);
  if (nodes.empty() || claim.nodes.front() < 0 || claim.nodes.back() >= std::ssize(graph_.nodes) ||
      std::ranges::adjacent_find(claim.nodes) != claim.nodes.end()) {
    fail(OD_FAILED, "a claim needs distinct nodes of the graph");
  }
  check_edges(claim);

  Node& replacement = claim.replacement;
  check_attributes(*replacement.op, attributes);
  for (const od_value& attribute : attributes)
    replacement.attributes.emplace_back(od_get_api(), attribute);
  replacement.site = graph_.nodes[claim.nodes.front()].site;
  replacement.outputs = graph_.nodes[claim.nodes.back()].outputs;
  const NodeCall call(graph_, replacement);
  const registry::Inference inference = call.infer(context_);
  check_result_count(*replacement.op, inference.results().size(), replacement.outputs.size());
  for (size_t i = 0; i < replacement.outputs.size(); ++i) {
    registry::check_output(replacement.op->name, i, graph_.desc(replacement.outputs[i]),
                           *inference.results()[i].desc);
  }
  checked.push_back(std::move(claim));
}

void Claims::check_edges(const CheckedClaim& claim) const {
  std::map<EdgeId, int> uses_inside;
  for (const int node : claim.nodes) {
    for (const EdgeId input : graph_.nodes[node].inputs) ++uses_inside[input];
  }
  for (const EdgeId input : claim.replacement.inputs) {
    if (!uses_inside.contains(input) ||
        std::ranges::binary_search(claim.nodes, edges_[input].producer)) {
      fail(OD_FAILED, "edge ", input, " is not one that the claimed nodes take from outside");
    }
  }
  for (const int node : std::span(claim.nodes).first(claim.nodes.size() - 1)) {
    for (const EdgeId output : graph_.nodes[node].outputs) {
      if (uses_inside[output] != edges_[output].uses) {
        fail(OD_FAILED, "the result of the claimed ", graph_.nodes[node].op->name,
             " is used outside the claim");
      }
    }
  }
}

}  // namespace opdock::core
