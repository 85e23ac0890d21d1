#include "core/graph/passes/claims.hpp"
#include "core/graph/passes/options.hpp"
#include "core/graph/passes/passes.hpp"

namespace opdock::core {
namespace {

// Layouts are not chosen yet, so this goes by the kernels' own estimates, without conversions.
const Option* quickest(OptionCache& options, const Graph& graph, const Node& node) {
  const std::vector<Option>& all = options.of(NodeCall(graph, node).get());
  return all.empty() ? nullptr : &*std::ranges::min_element(all, {}, &Option::kernel_ns);
}

// Zero if the claim would take a node from the backend that the policy gives it to.
double saving_ns(OptionCache& options, const Graph& graph, const CheckedClaim& claim) {
  const Option* fused = quickest(options, graph, claim.replacement);
  if (fused == nullptr) return 0;
  double saving = -fused->kernel_ns;
  for (const int index : claim.nodes) {
    const Option* alone = quickest(options, graph, graph.nodes[index]);
    if (alone == nullptr || alone->ruled || alone->standing < fused->standing) return 0;
    saving += alone->kernel_ns;
  }
  return saving;
}

}  // namespace

void fuse(Context& context, Graph& graph) {
  Claims claims(context, graph);
  OptionCache options(context.dispatcher());
  std::vector<std::pair<double, CheckedClaim*>> paying;
  for (CheckedClaim& claim : claims.checked) {
    if (const double saving = saving_ns(options, graph, claim); saving > 0)
      paying.emplace_back(saving, &claim);
  }
  std::ranges::stable_sort(paying, std::greater(), [](const auto& entry) { return entry.first; });

  std::vector<bool> taken(graph.nodes.size());
  for (const auto& entry : paying) {
    CheckedClaim& claim = *entry.second;
    if (std::ranges::any_of(claim.nodes, [&](int node) { return taken[node]; })) continue;
    for (const int node : claim.nodes) {
      taken[node] = true;
      graph.nodes[node].op = nullptr;
    }
    graph.nodes[claim.nodes.back()] = std::move(claim.replacement);
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace opdock::core
