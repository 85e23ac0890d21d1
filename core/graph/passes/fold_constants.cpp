#include "core/graph/passes/passes.hpp"

namespace opdock::core {

void fold_constants(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (!node.outputs.empty() && graph.edges[node.outputs[0]].is_constant)
      graph.folded.push_back(std::exchange(node, Node()));
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace opdock::core
