#include "onnx/order.hpp"

#include <unordered_map>
#include <unordered_set>

#include "onnx/errors.hpp"

namespace opdock::onnx {

std::vector<std::string_view> reads_of(const Node& node) {
  std::vector<std::string_view> reads = node.inputs;
  for (const NodeAttribute& attribute : node.attributes) {
    for (const Graph& graph : attribute.graphs) {
      std::unordered_set<std::string_view> known;
      for (const ValueInfo& input : graph.inputs) known.insert(input.name);
      for (const StoredTensor& stored : graph.initializers) known.insert(stored.name);
      for (const Node& inner : graph.nodes)
        known.insert(inner.outputs.begin(), inner.outputs.end());
      const auto note = [&](std::string_view name) {
        if (known.insert(name).second) reads.push_back(name);
      };
      for (const Node& inner : graph.nodes) std::ranges::for_each(reads_of(inner), note);
      for (const ValueInfo& output : graph.outputs) note(output.name);
    }
  }
  return reads;
}

std::vector<const Node*> running_order(const Graph& graph) {
  enum class State { kNew, kWaiting, kPlaced };
  struct Visit {
    const Node* node;
    std::vector<std::string_view> reads;
    State state = State::kNew;
    size_t next_input = 0;
  };
  std::vector<Visit> visits;
  visits.reserve(graph.nodes.size());
  std::unordered_map<std::string_view, Visit*> producers;
  for (const Node& node : graph.nodes) {
    visits.push_back({&node, reads_of(node)});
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
      if (visit.next_input == visit.reads.size()) {
        visit.state = State::kPlaced;
        order.push_back(visit.node);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(visit.reads[visit.next_input++]);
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
