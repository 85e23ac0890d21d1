// The nodes that read each edge, so that a change of size visits only what it reaches.
#pragma once

#include <numeric>

#include "core/graph/graph.hpp"

namespace opdock::core {

class Readers {
 public:
  explicit Readers(const Graph& graph) : starts_(graph.edges.size() + 1) {
    for (const Node& node : graph.nodes) {
      for (const EdgeId input : node.inputs) ++starts_[input];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    nodes_.resize(starts_.back());
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      for (const EdgeId input : graph.nodes[index].inputs) nodes_[--starts_[input]] = index;
    }
  }

  // `marks` has one for each node.
  void mark(EdgeId edge, std::vector<bool>& marks) const {
    for (int i = starts_[edge]; i < starts_[edge + 1]; ++i) marks[nodes_[i]] = true;
  }

 private:
  std::vector<int> starts_;  // of each edge's nodes
  std::vector<int> nodes_;
};

}  // namespace opdock::core
