#include "core/plans/fallbacks.hpp"

#include "registry/offers.hpp"

namespace opdock::core {
namespace {

// What takes less is not worth anyone's attention.
constexpr double kLeastNoticedNs = 1e6;

std::vector<SelectionRef> selections_of(Context& context, const Graph& graph, const Plan* plan) {
  std::vector<SelectionRef> selections;
  if (plan != nullptr) {
    for (const Instruction& instruction : plan->instructions)
      selections.push_back(instruction.selection);
    return selections;
  }
  for (const Node& node : graph.nodes) {
    if (!node.op->has_flag(OD_OP_VIEW))
      selections.push_back(context.select_if_any(NodeCall(graph, node).get()));
  }
  std::erase(selections, nullptr);
  return selections;
}

}  // namespace

void warn_of_slow_fallbacks(Context& context, const Graph& graph, const Plan* plan) {
  const registry::Catalog& catalog = context.dispatcher().catalog();
  const auto is_a_choice = [](const registry::Plugin* plugin) {
    return !plugin->is_fallback() && !plugin->kernels.empty();
  };
  if (std::ranges::none_of(catalog.plugins(), is_a_choice)) return;
  double all_ns = 0;
  double fallen_ns = 0;
  SelectionRef dearest;
  for (const SelectionRef& selection : selections_of(context, graph, plan)) {
    all_ns += selection->cost_ns;
    if (!selection->is_fallback) continue;
    fallen_ns += selection->cost_ns;
    if (!dearest || selection->cost_ns > dearest->cost_ns) dearest = selection;
  }
  if (fallen_ns < kLeastNoticedNs || 2 * fallen_ns <= all_ns) return;
  const std::string block = block_path(context);
  const registry::Call& call = dearest->key.call();
  context.dispatcher().warn_once(
      text("slow fallback ", block, ' ', call.op->name),
      text(block, " spends about ", static_cast<int>(100 * fallen_ns / all_ns),
           "% of its time in fallbacks. The slowest is ", call.op->name,
           call.inputs.empty() ? "" : text(" of ", call.inputs[0]->summary()), ", on ",
           registry::full_name(*dearest->kernel), "; `explain` says why no other kernel takes it"));
}

}  // namespace opdock::core
