#include "core/graph/passes/passes.hpp"

namespace opdock::core {

void fold_constants(Graph& graph) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    const bool constant = !node.outputs.empty() && graph.edges[node.outputs[0]].is_constant;
    (constant ? graph.folded : graph.nodes).push_back(std::move(node));
  }
}

}  // namespace opdock::core
