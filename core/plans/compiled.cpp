#include "core/plans/compiled.hpp"

#include "core/eager/outputs.hpp"
#include "core/graph/exactness.hpp"
#include "core/graph/passes/passes.hpp"
#include "core/graph/scales.hpp"
#include "core/partitions/pass.hpp"
#include "core/plans/fallbacks.hpp"

namespace opdock::core {

using registry::Pass;

namespace {

// The parameters, literals and folds that the nodes and results use.
EdgeIds given_edges(const Graph& graph) {
  const std::vector<int> uses = graph.uses();
  const std::vector<int> producers = graph.producers();
  EdgeIds given;
  for (EdgeId edge = 0; edge < std::ssize(uses); ++edge) {
    if (uses[edge] > 0 && producers[edge] == kNone &&
        graph.edges[edge].source != Edge::Source::kArgument) {
      given.push_back(edge);
    }
  }
  return given;
}

// Where all the nodes and results are; null if they are on several devices.
const Device* sole_device(const Graph& graph, const Device& cpu) {
  EdgeIds edges = graph.results;
  for (const Node& node : graph.nodes) {
    for (const EdgeIds* some : {&node.inputs, &node.outputs})
      edges.insert(edges.end(), some->begin(), some->end());
  }
  const auto device_of = [&](EdgeId edge) { return graph.desc(edge).device()->processor(); };
  const Device* first = edges.empty() ? &cpu : device_of(edges[0]);
  return std::ranges::count(edges, first, device_of) == std::ssize(edges) ? first : nullptr;
}

std::shared_ptr<const Plan> assemble(Context& context, const Decisions& decisions,
                                     const Device& device) {
  const registry::Policy& policy = context.dispatcher().policy();
  auto plan = std::make_shared<Plan>(lower(decisions, device));
  if (policy.runs(Pass::kPlaceConcats)) place_concats(context, *plan);
  assign_memory(*plan, policy.runs(Pass::kReuseMemory));
  list_launches(*plan);
  double cost_ns = 0;
  for (const Instruction& instruction : plan->instructions)
    cost_ns += (instruction.append ? instruction.append : instruction.selection)->cost_ns;
  plan->is_brief = cost_ns < Selection::kBriefNs && device.is_host();
  // A recording would repeat the random numbers too.
  if (policy.replay && device.has_queues() &&
      std::ranges::all_of(decisions.graph().nodes, &Node::is_pure)) {
    plan->replay = context.dispatcher().catalog().replay_of(device);
  }
  return plan;
}

bool same_constant(const PlanConstant& a, const PlanConstant& b) {
  return a.edge == b.edge && a.offset == b.offset && a.route.size() == b.route.size() &&
         (a.route.empty() || (a.route.front().from->equals(*b.route.front().from) &&
                              a.route.back().to->equals(*b.route.back().to)));
}

}  // namespace

Compiled::Compiled(Context& context, Graph graph, Inputs arguments,
                   std::span<const TensorRef> parameters, Folds& folds, Constants& constants,
                   bool is_open)
    : graph_(std::move(graph)), sizes_vary_(context.sizes_vary || is_open) {
  const Override varying(context.sizes_vary, sizes_vary_);
  const registry::Policy& policy = context.dispatcher().policy();
  if (policy.runs(Pass::kDropDead)) drop_dead(graph_);
  // Folding moves work onto the weights, which pays only if that is done once.
  const bool folds_scales = policy.runs(Pass::kFoldScales) && policy.runs(Pass::kFoldConstants);
  // A compiler gets the operators that the host called, and not what suits the kernels.
  Partitioning partitioning;
  if (policy.runs(Pass::kPartition) && may_partition(context, graph_)) {
    if (folds_scales) fold_scales(context, graph_, parameters);
    partitioning = partition(context, graph_, parameters, is_open);
    has_partitions_ = !partitioning.partitions.empty();
    is_open = is_open && !partitioning.needs_this_size;
  }
  if (policy.runs(Pass::kRewriteIdioms)) rewrite_idioms(context, graph_);
  if (policy.runs(Pass::kPushSlices) && !is_open) push_slices(context, graph_);
  if (folds_scales) fold_scales(context, graph_, parameters);
  if (policy.runs(Pass::kNarrowWeights) && policy.runs(Pass::kFoldConstants) && !context.recording)
    narrow_weights(context, graph_, parameters);
  if (policy.runs(Pass::kFoldConstants)) fold_constants(graph_);
  for (const Node& node : graph_.nodes) {
    for (const EdgeId output : node.outputs) graph_.edges[output].is_constant = false;
  }

  Folding folding(context, folds, graph_, parameters);
  const EdgeIds given = given_edges(graph_);
  const std::vector<DescriptorRef> descs = folding.describe(given);
  for (size_t i = 0; i < given.size(); ++i) {
    graph_.edges[given[i]].desc = descs[i];
    given_.push_back({given[i]});
  }
  fused_ = graph_;
  if (policy.runs(Pass::kFuse)) fuse(context, fused_);
  const bool differs = !std::ranges::equal(fused_.nodes, graph_.nodes, {}, &Node::op, &Node::op);
  make_plan(context, arguments);
  // A fused kernel may turn out to need a reorder that the policy forbids.
  if (!plan_ && differs) {
    fused_ = graph_;
    make_plan(context, arguments);
  }
  warn_of_slow_fallbacks(context, graph_, plan_.get());
  graph_.appendable_arguments = fused_.appendable_arguments;
  if (!plan_ || !is_open) {
    decisions_.reset();
    Graph planned = std::exchange(fused_, {});
    if (plan_ && context.recording) fused_.edges = std::move(planned.edges);
  } else {
    patcher_.emplace(*decisions_, plan_);
  }
  constants = folding.make_all(plan_constants(), true);
  constants.partitions = std::move(partitioning.partitions);
}

void Compiled::make_plan(Context& context, Inputs arguments) {
  const bool looks_ahead = context.dispatcher().policy().runs(Pass::kChooseLayouts);
  const Device* device = sole_device(fused_, context.runtime().cpu());
  try {
    if (device != nullptr && choose_layouts(context, fused_, arguments, looks_ahead))
      plan_ = assemble(context, decisions_.emplace(context, fused_), *device);
  } catch (const Error& error) {
    // Eager calls may find a way, and otherwise they give the error that a caller would expect.
    if (error.code() != OD_UNSUPPORTED) throw;
  }
}

std::shared_ptr<const Plan> Compiled::plan_at(Context& context, const Instance& instance,
                                              Inputs arguments) const {
  const auto holds = [descs = instance.descs()](const ExtentTie& tie) {
    return descs[tie.edge]->extent(tie.axis) ==
           (tie.other != kNone ? descs[tie.other]->extent(tie.other_axis) : 1);
  };
  if (!std::ranges::all_of(graph_.ties, holds)) return nullptr;
  const Override varying(context.sizes_vary, true);
  try {
    const Decisions decisions(context, *decisions_, instance, arguments);
    if (std::shared_ptr<const Plan> patched = patcher_->patch(decisions)) return patched;
    std::shared_ptr<const Plan> plan = assemble(context, decisions, *plan_->device);
    if (std::ranges::equal(plan->constants, plan_->constants, same_constant)) return plan;
  } catch (const Error& error) {
    if (!is_misfit(error)) throw;
  }
  return nullptr;
}

std::vector<DescriptorRef> Compiled::layouts() const {
  const std::vector<Edge>& edges = fused_.edges.empty() ? graph_.edges : fused_.edges;
  std::vector<DescriptorRef> descs(edges.size());
  std::ranges::transform(edges, descs.begin(), &Edge::desc);
  return descs;
}

bool Compiled::suits(Context& context, std::span<const TensorRef> parameters) const {
  return !has_partitions_ && allow_folded_scales(context, graph_, parameters) &&
         allow_narrowed_weights(context, graph_, parameters);
}

bool Compiled::is_intact(const Constants& constants) const {
  for (size_t i = 0; i < constants.tensors.size(); ++i) {
    if (graph_.edges[plan_constants()[i].edge].is_constant &&
        constants.tensors[i]->storage().is_exposed())
      return false;
  }
  return true;
}

void Compiled::check_fit(const Plan* plan, Outputs outputs) const {
  const StackArray<const Descriptor*> descs(result_count());
  for (size_t i = 0; i < result_count(); ++i)
    descs[i] = plan != nullptr ? plan->results[i].desc.get() : &graph_.desc(graph_.results[i]);
  check_outputs(descs.span(), outputs);
}

void Compiled::interpret(Context& context, const Constants& constants, Inputs arguments,
                         Outputs results) const {
  const Override varying(context.sizes_vary, sizes_vary_);
  EdgeValues values(graph_.edges.size());
  for (size_t i = 0; i < given_.size(); ++i) values[given_[i].edge] = constants.tensors[i];
  for (size_t i = 0; i < values.size(); ++i) {
    if (graph_.edges[i].source == Edge::Source::kArgument)
      values[i] = arguments[graph_.edges[i].index];
  }
  evaluate(context, graph_.nodes, values, graph_.results);
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorRef& value = values[graph_.results[i]];
    if (results[i]) {
      copy_into(context, *value, results[i], registry::Origin::kReadout);
    } else {
      results[i] = value;
    }
  }
}

}  // namespace opdock::core
