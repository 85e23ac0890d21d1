#include "core/graph/lent_graph.hpp"

#include <numeric>

namespace opdock::core {

LentGraph::Entry::Entry(const Context& context, const Call& call)
    : key(od_get_api(), call),
      inference(od_get_api(), key.call(), context.runtime().cpu(), context.dispatcher().machine()),
      lent(*call.op, inference.attributes(), context.dispatcher().machine()),
      signature(lent.with(key.call().inputs, key.call().outputs)) {}

LentGraph::LentGraph(const Context& context, const Graph& graph)
    : context_(context),
      graph_(graph),
      edge_pointers_(graph.edges.size()),
      node_pointers_(graph.nodes.size()) {
  const std::vector<int> producers = graph.producers();
  const std::vector<int> uses = graph.uses();
  edges_.reserve(graph.edges.size());
  for (size_t i = 0; i < graph.edges.size(); ++i) {
    edges_.push_back({sizeof(od_edge), graph.edges[i].is_constant ? OD_EDGE_CONSTANT : 0,
                      producers[i], uses[i]});
  }
  nodes_.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    nodes_.push_back({sizeof(od_node), node.op->flags & ~OD_OP_TRACES_SIZES,
                      entry_of(node).signature, node.inputs.data(), node.outputs.data()});
  }
  std::iota(edge_pointers_.begin(), edge_pointers_.end(), edges_.data());
  std::iota(node_pointers_.begin(), node_pointers_.end(), nodes_.data());
  raw_ = {sizeof raw_, static_cast<int32_t>(nodes_.size()), std::ssize(edges_),
          node_pointers_.data(), edge_pointers_.data()};
}

const LentGraph::Entry& LentGraph::entry_of(const Node& node) {
  NodeCall call(graph_, node);
  call.require_outputs(graph_, node);
  const uint64_t hash = call.get().hash();
  for (auto [entry, end] = entries_.equal_range(hash); entry != end; ++entry) {
    if (entry->second->key.matches(call.get(), hash)) return *entry->second;
  }
  return *entries_.emplace(hash, std::make_unique<Entry>(context_, call.get()))->second;
}

}  // namespace opdock::core
