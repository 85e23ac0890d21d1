#include "onnx/order.hpp"

#include <unordered_map>

#include "onnx/errors.hpp"

namespace opdock::onnx {

std::vector<const Node*> running_order(const Graph& graph) {
  enum class State { kNew, kWaiting, kPlaced };
  struct Visit {
    const Node* node;
    State state = State::kNew;
    size_t next_input = 0;
  };
  std::vector<Visit> visits;
  visits.reserve(graph.nodes.size());
  std::unordered_map<std::string_view, Visit*> producers;
  for (const Node& node : graph.nodes) {
    visits.push_back({&node});
    for (const std::string_view name : node.outputs) {
      if (!name.empty()) producers.emplace(name, &visits.back());
    }
  }

  // Depth first, on a stack of our own, because a chain may be as long as the graph.
  std::vector<const Node*> order;
  std::vector<Visit*> path;
  for (Visit& start : visits) {
    if (start.state == State::kNew) path.push_back(&start);
    while (!path.empty()) {
      Visit& visit = *path.back();
      visit.state = State::kWaiting;
      if (visit.next_input == visit.node->inputs.size()) {
        visit.state = State::kPlaced;
        order.push_back(visit.node);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(visit.node->inputs[visit.next_input++]);
      if (producer == producers.end() || producer->second->state == State::kPlaced) continue;
      if (producer->second->state == State::kWaiting) {
        fail(OD_BAD_FILE, visit.node->description(), ": the graph has a cycle: its input ",
             quote(producer->first), " depends on its own output");
      }
      path.push_back(producer->second);
    }
  }
  return order;
}

}  // namespace opdock::onnx
