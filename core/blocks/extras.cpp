#include "core/blocks/extras.hpp"

#include "core/blocks/block_trace.hpp"
#include "core/blocks/planned_backward.hpp"

namespace opdock::core {

Extras::Extras(Block& block, BlockTrace& trace, std::vector<TensorRef>& parameters,
               std::vector<TensorRef>& live)
    : given_count_(trace.graph_.results.size()) {
  Graph& graph = trace.graph_;
  std::vector<EdgeId> live_edges;
  for (const auto& [key, edge] : trace.parameter_edges_) {
    if (trace.assigned_.contains(key.first) ||
        (trace.began_recording_ && trace.gates_.contains(edge)))
      live_edges.push_back(edge);
  }
  std::ranges::sort(live_edges);  // as the dependencies have them
  for (const EdgeId id : live_edges) {
    Edge& edge = graph.edges[id];
    trace.dependencies_.make_live(edge.index);
    live.push_back(std::move(parameters[edge.index]));
    edge = {edge.desc, Edge::Source::kArgument,
            static_cast<int>(trace.leaves_.size() + live.size() - 1)};
  }
  has_live_ = !live.empty();
  if (has_live_) graph.find_constants();

  for (const auto& assignment : trace.assignments_) {
    stores_.push_back(assignment.store);
    graph.results.push_back(assignment.edge);
  }

  std::vector<Link> links = trace.links();
  if (!trace.began_recording_ ||
      std::ranges::none_of(links, [](const Link& link) { return link.entry != nullptr; })) {
    return;
  }
  std::vector<PlannedBackward::Entrance> entrances;
  for (const auto& [edge, gate] : trace.gates_) {
    const auto operand = static_cast<size_t>(graph.edges[edge].index);
    entrances.push_back({gate, edge, operand, operand >= trace.leaves_.size()});
  }
  backward_ =
      std::make_shared<PlannedBackward>(block, graph, std::move(links), std::move(entrances));
}

Outputs Extras::apply(Context& context, const PlannedBackward* backward, Inputs operands,
                      Outputs results) const {
  if (backward != nullptr) backward->record(context, operands, results);
  for (size_t i = 0; i < stores_.size(); ++i) stores_[i](std::move(results[given_count_ + i]));
  return results.first(given_count_);
}

}  // namespace opdock::core
