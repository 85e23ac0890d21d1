#include "core/graph/passes/claims.hpp"
#include "core/graph/passes/options.hpp"
#include "core/graph/passes/passes.hpp"

namespace opdock::core {
namespace {

// Layouts are not chosen yet, so conversions are left out of the estimates; but a window with gaps
// will stay one, and a kernel that cannot read it pays for that.
class Estimates {
 public:
  Estimates(Context& context, const Graph& graph)
      : context_(context),
        options_(context),
        graph_(graph),
        wants_real_time_(context.dispatcher().wants_real_time()) {}

  // Zero if the claim might take a node from the backend that the policy gives it to.
  double saving_ns(const CheckedClaim& claim) {
    const bool has_gaps = std::ranges::any_of(
        claim.replacement.inputs, [&](EdgeId input) { return !graph_.desc(input).is_dense(); });
    const auto time = has_gaps ? &Option::cost_ns : &Option::kernel_ns;
    const Option* fused = quickest(claim.replacement, time);
    if (fused == nullptr || (wants_real_time_ && (fused->flags & OD_OFFER_REAL_TIME) == 0))
      return 0;
    double saving = -(fused->*time);
    for (const int index : claim.nodes) {
      const Node& node = graph_.nodes[index];
      if (node.is_open() || node.op->is_partition) return 0;
      const Option* alone = quickest(node, time);
      if (alone == nullptr || !rules_let_fuse(node, *alone, fused->backend)) return 0;
      if (alone->standing < fused->standing && alone->backend != fused->backend) return 0;
      saving += alone->*time;
    }
    return saving;
  }

 private:
  // Any rule that may come to decide the node must name that backend, and ask for nothing more.
  bool rules_let_fuse(const Node& node, const Option& alone, std::string_view backend) const {
    const Descriptor* first = node.inputs.empty() ? nullptr : &graph_.desc(node.inputs[0]);
    for (const registry::Rule* rule : rules_for(context_, node)) {
      const bool is_passed_over = rule->is_optional && rule->layout.empty() && rule != alone.rule;
      if (is_passed_over || !rule->may_match(first)) continue;
      if (rule->backend != backend || !rule->kernel.empty() || !rule->use_layout.empty())
        return false;
      if (rule->layout.empty()) break;  // it is sure to match, so no later one can
    }
    return true;
  }

  const Option* quickest(const Node& node, double Option::*time) {
    const std::vector<Option>& all = options_.of(NodeCall(graph_, node).get());
    return all.empty() ? nullptr : &*std::ranges::min_element(all, {}, time);
  }

  const Context& context_;
  OptionCache options_;
  const Graph& graph_;
  bool wants_real_time_;
};

}  // namespace

void fuse(Context& context, Graph& graph) {
  std::deque<CheckedClaim> claims = Claims(context, graph).ask_fusers();
  Estimates estimates(context, graph);
  std::vector<std::pair<double, CheckedClaim*>> paying;
  for (CheckedClaim& claim : claims) {
    if (const double saving = estimates.saving_ns(claim); saving > 0)
      paying.emplace_back(saving, &claim);
  }
  std::ranges::stable_sort(paying, std::greater(), [](const auto& entry) { return entry.first; });

  std::vector<bool> taken(graph.nodes.size());
  for (const auto& entry : paying) {
    CheckedClaim& claim = *entry.second;
    if (std::ranges::any_of(claim.nodes, [&](int node) { return taken[node]; })) continue;
    for (const int node : claim.nodes) {
      taken[node] = true;
      const std::shared_ptr<const Site>& site = graph.nodes[node].site;
      if (site->notes && site != claim.replacement.site)
        for (const auto& lost : site->notes->lost) note_lost_claim(claim.replacement, lost);
      graph.nodes[node].op = nullptr;
    }
    graph.nodes[claim.nodes.back()] = std::move(claim.replacement);
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace opdock::core
