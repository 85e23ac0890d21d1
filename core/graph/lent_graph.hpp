// A graph in the form that plugins are shown.
#pragma once

#include <unordered_map>

#include "core/graph/graph.hpp"

namespace opdock::core {

// It borrows the graph.
class LentGraph {
 public:
  LentGraph(const Context& context, const Graph& graph);
  LentGraph(const LentGraph&) = delete;
  LentGraph& operator=(const LentGraph&) = delete;

  const od_graph* get() const { return &raw_; }
  const od_edge& edge(EdgeId id) const { return edges_[id]; }
  // The node need not be among the graph's, but its edges are.
  const registry::Inference& inference_of(const Node& node) { return entry_of(node).inference; }

 private:
  // The shape rule's word on each distinct call. Networks repeat their layers, so there are few,
  // and they stay in the CPU's caches however large the graph is.
  struct Entry {
    Entry(const Context& context, const Call& call);

    registry::Key key;
    registry::Inference inference;
    registry::LentSignature lent;
    const od_signature* signature;
  };

  const Entry& entry_of(const Node& node);

  const Context& context_;
  const Graph& graph_;
  std::unordered_multimap<uint64_t, std::unique_ptr<Entry>> entries_;
  std::vector<od_edge> edges_;
  std::vector<const od_edge*> edge_pointers_;
  std::vector<od_node> nodes_;
  std::vector<const od_node*> node_pointers_;
  od_graph raw_{};
};

}  // namespace opdock::core
