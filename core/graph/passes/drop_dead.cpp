#include "core/graph/passes/passes.hpp"

namespace opdock::core {

void drop_dead(Graph& graph) {
  std::vector<bool> needed(graph.edges.size());
  for (const EdgeId result : graph.results) needed[result] = true;
  const auto is_dead = [&](const Node& node) {
    return node.is_pure() &&
           std::ranges::none_of(node.outputs, [&](EdgeId output) { return needed[output]; });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    for (const EdgeId input : node->inputs) needed[input] = true;
  }
  std::erase_if(graph.nodes, is_dead);
}

}  // namespace opdock::core
