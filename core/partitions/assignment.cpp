#include "core/partitions/assignment.hpp"

#include <map>

#include "core/graph/passes/claims.hpp"
#include "core/graph/passes/options.hpp"

namespace opdock::core {
namespace {

using registry::Partitioner;

// As good as infinite, but it can be added up.
constexpr double kNoKernelNs = 1e15;

class Assigner {
 public:
  Assigner(Context& context, Graph& graph, bool is_open)
      : context_(context),
        policy_(context.dispatcher().policy()),
        graph_(graph),
        options_(context),
        is_open_(is_open) {}

  std::vector<Assignment> run() {
    Claims claims(context_, graph_);
    for (const registry::Plugin* plugin : context_.dispatcher().catalog().plugins()) {
      if (plugin->partitioner)
        answers_.emplace_back(&*plugin->partitioner, claims.ask(*plugin->partitioner));
    }
    std::vector<Assignment> assigned(graph_.nodes.size());
    for (size_t index = 0; index < assigned.size(); ++index) {
      const Node& node = graph_.nodes[index];
      if (!node.outputs.empty() && !graph_.edges[node.outputs[0]].is_constant)
        assigned[index] = assign(index);
    }
    return assigned;
  }

 private:
  // Why the partitioner cannot have the node, whatever the rules say; empty if it can.
  std::string obstacle(const Partitioner& partitioner, const Node& node,
                       const NodeClaim& claim) const {
    if (!claim.is_taken)
      return "it declined: " + (claim.reason.empty() ? "it gave no reason" : claim.reason);
    if (!node.is_pure()) return "the call is random, or has effects";
    if (node.wanted_layout) return "the call only changes a layout";
    if (is_open_ && node.is_open() && (partitioner.flags & OD_PARTITIONER_ANY_SIZE) != 0)
      return "an attribute of the call differs from size to size";
    return "";
  }

  size_t standing_of(const registry::Plugin& plugin) const {
    const size_t rank = std::ranges::find(policy_.prefer, plugin.name) - policy_.prefer.begin();
    const bool is_last_resort = plugin.is_fallback() || plugin.has_loose_numerics();
    return rank < policy_.prefer.size() || !is_last_resort ? rank : SIZE_MAX;
  }

  // The rule that sends the node to a partitioner or to a kernel, if any.
  const registry::Rule* deciding_rule(const Node& node, std::span<const std::string> obstacles,
                                      const Option* kernel) const {
    const Descriptor* first = node.inputs.empty() ? nullptr : &graph_.desc(node.inputs[0]);
    const registry::Rules for_kernels = rules_for(context_, node);
    for (const registry::Rule* rule : policy_.rules_for(node.op->name, node.site->scope)) {
      if (!rule->may_match(first)) continue;
      const bool may_use_kernel = std::ranges::count(for_kernels, rule) > 0;
      for (size_t i = 0; i < answers_.size(); ++i) {
        if (!names(*rule, *answers_[i].first)) continue;
        if (obstacles[i].empty()) return rule;
        if (rule->is_optional || may_use_kernel || is_free(node)) continue;
        AtSite(context_, *node.site)
            .rethrow({OD_UNSUPPORTED, text(node.op->name, ": the rule at ", rule->where, " names ",
                                           rule->backend, ", but ", obstacles[i],
                                           "; with optional = true, kernels would run it")});
      }
      if (may_use_kernel && !node.op->has_flag(OD_OP_VIEW) &&
          (!rule->is_optional || (kernel != nullptr && kernel->rule == rule))) {
        return rule;
      }
    }
    return nullptr;
  }

  static bool names(const registry::Rule& rule, const Partitioner& partitioner) {
    return rule.backend == partitioner.plugin->name &&
           (rule.kernel.empty() || rule.kernel == partitioner.kernel.name);
  }

  // Rules are for the calls that compute.
  static bool is_free(const Node& node) {
    return node.op->has_flag(OD_OP_VIEW) || node.wanted_layout || node.is("integers");
  }

  Assignment assign(size_t index) {
    Node& node = graph_.nodes[index];
    std::vector<std::string> whys;
    for (const auto& [partitioner, claims] : answers_)
      whys.push_back(obstacle(*partitioner, node, claims[index]));
    const Option* kernel = is_free(node) ? nullptr : best_kernel(node);
    const registry::Rule* rule = deciding_rule(node, whys, kernel);

    Assignment best;
    const auto rank = [&](const Assignment& one) {
      return std::pair(standing_of(*one.partitioner->plugin), one.cost_ns);
    };
    for (size_t i = 0; i < answers_.size(); ++i) {
      const Partitioner& partitioner = *answers_[i].first;
      if (whys[i].empty()) whys[i] = objection(partitioner, rule, kernel, is_free(node));
      if (!whys[i].empty()) continue;
      const NodeClaim& claim = answers_[i].second[index];
      const Assignment candidate{
          .partitioner = &partitioner,
          .group = claim.group,
          .cost_ns = claim.cost_ns,
          .kernel_ns = is_free(node) ? 0 : (kernel != nullptr ? kernel->kernel_ns : kNoKernelNs),
          .rule = rule,
          .is_preferred = standing_of(*partitioner.plugin) < policy_.prefer.size()};
      if (best.partitioner == nullptr || rank(candidate) < rank(best)) best = candidate;
    }
    for (size_t i = 0; i < answers_.size(); ++i) {
      if (answers_[i].first == best.partitioner) continue;
      note_lost_claim(node,
                      {answers_[i].first->plugin->name,
                       whys[i].empty() ? best.partitioner->plugin->name + " takes it" : whys[i]});
    }
    return best;
  }

  const Option* best_kernel(const Node& node) {
    const std::vector<Option>& options = options_.of(NodeCall(graph_, node).get());
    return options.empty() ? nullptr : options.data();
  }

  // Why the policy keeps the node from it; empty if it does not.
  std::string objection(const Partitioner& partitioner, const registry::Rule* rule,
                        const Option* kernel, bool is_free) const {
    const registry::Plugin& plugin = *partitioner.plugin;
    if (rule != nullptr && !names(*rule, partitioner))
      return text("the rule at ", rule->where, " names another");
    if (const auto* pattern = policy_.avoids(plugin.name, partitioner.kernel.name);
        pattern != nullptr && (rule == nullptr || rule->kernel.empty())) {
      return text("the policy avoids it, at ", pattern->where);
    }
    if (rule != nullptr || (kernel == nullptr && !is_free)) return "";
    if (standing_of(plugin) == SIZE_MAX) {
      return plugin.is_fallback() ? "it is only a fallback"
                                  : "its numerics are loose, and the policy does not name it";
    }
    const bool is_behind = kernel != nullptr && kernel->standing < standing_of(plugin);
    return is_behind ? text("the policy prefers ", kernel->backend) : "";
  }

  Context& context_;
  const registry::Policy& policy_;
  Graph& graph_;
  OptionCache options_;
  bool is_open_;
  std::vector<std::pair<const Partitioner*, std::vector<NodeClaim>>> answers_;
};

}  // namespace

std::vector<Assignment> assign_nodes(Context& context, Graph& graph, bool is_open) {
  return Assigner(context, graph, is_open).run();
}

// A node's level is the most changes of owner on any path to it. A path that leaves a set and comes
// back to its owner does so at a higher level, so the nodes of one owner and level are convex.
std::vector<std::vector<int>> convex_sets(const Graph& graph,
                                          std::span<const Assignment> assigned) {
  const auto owner = [&](int node) {
    return std::pair(assigned[node].partitioner, assigned[node].group);
  };
  const std::vector<int> producers = graph.producers();
  std::vector<int> levels(graph.nodes.size());
  std::vector<std::vector<int>> sets;
  std::map<std::pair<int, decltype(owner(0))>, size_t> known;
  int last_impure_level = 0;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    int& level = levels[index];
    for (const EdgeId input : node.inputs) {
      const int producer = producers[input];
      if (producer == kNone || graph.edges[input].is_constant) continue;
      level = std::max(level, levels[producer] + (owner(producer) != owner(index) ? 1 : 0));
    }
    // Random numbers are drawn in the order of the calls.
    if (!node.is_pure()) level = last_impure_level = std::max(level, last_impure_level);
    const size_t set = assigned[index].partitioner == nullptr
                           ? sets.size()
                           : known.try_emplace({level, owner(index)}, sets.size()).first->second;
    if (set == sets.size()) sets.emplace_back();
    sets[set].push_back(index);
  }
  // Partitions come last in their level, after the constants that they would otherwise precede.
  std::ranges::stable_sort(sets, {}, [&](const std::vector<int>& set) {
    return std::pair(levels[set[0]], assigned[set[0]].partitioner != nullptr);
  });
  return sets;
}

}  // namespace opdock::core
