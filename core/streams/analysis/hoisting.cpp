#include "core/streams/analysis/hoisting.hpp"

#include <set>

#include "core/graph/passes/passes.hpp"
#include "core/streams/push/stage_plan.hpp"

namespace opdock::core {

std::optional<Graph> hoist_controls(Context& context, Graph& graph, int first, int end) {
  if (first == end) return std::nullopt;
  // A view costs nothing where it is.
  enum class Kind { kSteady, kDerived, kChanging };
  std::vector<Kind> kinds(graph.edges.size());
  for (size_t id = 0; id < kinds.size(); ++id) {
    if (graph.edges[id].source == Edge::Source::kArgument && graph.edges[id].index < first)
      kinds[id] = Kind::kChanging;
  }
  Graph prologue = graph;
  prologue.results.clear();
  const auto kind_of = [&](EdgeId edge) { return kinds[edge]; };
  std::set<EdgeId> wanted(graph.results.begin(), graph.results.end());
  std::vector<Node> kept;
  for (const Node& node : graph.nodes) {
    Kind kind =
        node.inputs.empty() ? Kind::kSteady : kind_of(std::ranges::max(node.inputs, {}, kind_of));
    if (!node.op->has_flag(OD_OP_VIEW) && !graph.edges[node.outputs[0]].is_constant)
      kind = std::max(kind, Kind::kDerived);
    for (const EdgeId output : node.outputs) kinds[output] = kind;
    if (kind == Kind::kChanging) wanted.insert(node.inputs.begin(), node.inputs.end());
    if (kind != Kind::kDerived) kept.push_back(node);
  }
  for (const EdgeId id : wanted) {
    if (kinds[id] != Kind::kDerived) continue;
    const Descriptor& desc = graph.desc(id);
    const int index = end + static_cast<int>(prologue.results.size());
    prologue.results.push_back(prologue.emit(
        context, in_layout(context, id, Layout::plain(desc.rank()), graph.nodes[0].site)));
    graph.edges[id] = {Descriptor::make(Desc::plain(desc), desc.device()), Edge::Source::kArgument,
                       index};
  }
  if (prologue.results.empty()) return std::nullopt;
  graph.nodes = std::move(kept);
  drop_dead(graph);
  for (Edge& edge : prologue.edges) {
    if (edge.source == Edge::Source::kArgument && (edge.index -= first) < 0) edge = {edge.desc};
  }
  drop_dead(prologue);
  return prologue;
}

}  // namespace opdock::core
