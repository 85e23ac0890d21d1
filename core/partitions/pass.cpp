#include "core/partitions/pass.hpp"

#include <cmath>

#include "core/graph/passes/passes.hpp"
#include "core/partitions/assignment.hpp"
#include "core/partitions/operator.hpp"

namespace opdock::core {
namespace {

class Cutter {
 public:
  Cutter(Context& context, Graph& graph, std::span<const TensorRef> parameters, bool is_open)
      : context_(context),
        graph_(graph),
        parameters_(parameters),
        assigned_(assign_nodes(context, graph, is_open)),
        uses_(graph.uses()) {
    for (const Node& node : graph.nodes) {
      if (!node.outputs.empty() && graph.edges[node.outputs[0]].is_constant)
        constant_nodes_.push_back(node);
    }
  }

  Partitioning run() {
    std::vector<Node> nodes;
    for (const std::vector<int>& set : convex_sets(graph_, assigned_)) {
      std::optional<Node> whole;
      if (assigned_[set[0]].partitioner != nullptr) whole = compile_or_lose(set);
      if (whole) {
        nodes.push_back(std::move(*whole));
        continue;
      }
      for (const int index : set) nodes.push_back(graph_.nodes[index]);
    }
    if (made_.partitions.empty()) return {};
    graph_.nodes = std::move(nodes);
    drop_dead(graph_);
    return std::move(made_);
  }

 private:
  std::optional<Node> compile_or_lose(const std::vector<int>& set) {
    const auto is_view = [&](int index) { return graph_.nodes[index].op->has_flag(OD_OP_VIEW); };
    if (std::ranges::all_of(set, is_view)) return std::nullopt;  // which are free as they are
    try {
      return compile(set);
    } catch (const Error& error) {
      const auto is_demanded = [&](int index) {
        return assigned_[index].rule != nullptr && !assigned_[index].rule->is_optional;
      };
      if (error.code() != OD_UNSUPPORTED || std::ranges::any_of(set, is_demanded))
        AtSite(context_, *graph_.nodes[set[0]].site).rethrow(error);
      for (const int index : set)
        note_lost_claim(graph_.nodes[index],
                        {assigned_[index].partitioner->plugin->name, error.what()});
      return std::nullopt;
    }
  }

  // Throws OD_UNSUPPORTED, with the reason, if the nodes are to stay as they are.
  Node compile(const std::vector<int>& set) {
    const Partitioner& partitioner = *assigned_[set[0]].partitioner;
    Subgraph subgraph(graph_, set, uses_);
    Node node{&partitioner.op};
    for (const EdgeId edge : subgraph.inputs) node.inputs.push_back(subgraph.in_whole[edge]);
    for (const EdgeId edge : subgraph.graph.results)
      node.outputs.push_back(subgraph.in_whole[edge]);
    double cost_ns = transfers_ns(partitioner, node);
    for (const int index : set) cost_ns += assigned_[index].cost_ns;
    PartitionNotes notes{.reason = reason_for(set, cost_ns), .device = partitioner.device};
    check_reorders(partitioner, node);

    const EdgeValues constants = constants_of(subgraph);
    const auto partition = Partition::share(context_, partitioner, std::move(subgraph), constants);
    partition->compile(context_, constants);
    made_.partitions.push_back(partition);
    made_.needs_this_size |= (partitioner.flags & OD_PARTITIONER_ANY_SIZE) == 0;

    notes.is_from_cache = partition->is_from_cache();
    for (const int index : set)
      notes.members.push_back({graph_.nodes[index].op->name, graph_.nodes[index].site->label});
    Site site = *graph_.nodes[set[0]].site;
    site.notes = std::make_shared<PartitionNotes>(std::move(notes));
    node.site = std::make_shared<Site>(std::move(site));
    node.attributes = {named("id", partition->id()), named("cost_ns", cost_ns)};
    return node;
  }

  double transfers_ns(const Partitioner& partitioner, const Node& node) const {
    const Device* device = nullptr;
    try {
      device = &context_.dispatcher().catalog().device(partitioner.device);
    } catch (const Error& error) {
      fail(OD_UNSUPPORTED, error.what());
    }
    if (device->is_host() || !(device->driver->transfer_bytes_per_ns > 0)) return 0;
    double bytes = 0;
    for (const EdgeIds* edges : {&node.inputs, &node.outputs}) {
      for (const EdgeId edge : *edges) bytes += static_cast<double>(graph_.desc(edge).bytes());
    }
    return bytes / device->driver->transfer_bytes_per_ns;
  }

  std::string reason_for(const std::vector<int>& set, double cost_ns) const {
    double kernels_ns = 0;
    for (const int index : set) {
      if (assigned_[index].rule != nullptr) return "the rule at " + assigned_[index].rule->where;
      kernels_ns += assigned_[index].kernel_ns;
    }
    if (assigned_[set[0]].is_preferred) return "the policy prefers it";
    if (cost_ns < kernels_ns) return "it costs least";
    fail(OD_UNSUPPORTED, "its partition of ", set.size(), set.size() == 1 ? " call" : " calls",
         " costs more: ", std::llround(cost_ns), " ns with transfers, against ",
         std::llround(kernels_ns));
  }

  void check_reorders(const Partitioner& partitioner, const Node& node) const {
    if (context_.dispatcher().policy().reorder != registry::Permission::kError) return;
    for (const EdgeId edge : node.inputs) {
      const Descriptor& input = graph_.desc(edge);
      if (input.is_dense(layout_at_cut(partitioner, input).layout())) continue;
      fail(OD_UNSUPPORTED, "its partition needs a reorder of ", input.summary(),
           ", and the policy has reorder = \"error\"");
    }
  }

  EdgeValues constants_of(const Subgraph& subgraph) const {
    EdgeIds outer;
    for (const EdgeId edge : subgraph.constants) outer.push_back(subgraph.in_whole[edge]);
    const EdgeValues values =
        evaluate_constants(context_, graph_, constant_nodes_, parameters_, outer);
    const Override unobserved(context_.observer, nullptr);
    EdgeValues constants(subgraph.graph.edges.size());
    for (const EdgeId edge : subgraph.constants) {
      Tensor& value = *values[subgraph.in_whole[edge]];
      constants[edge] = &value;
      if (value.desc().is_plain()) continue;
      constants[edge] = context_.allocate(subgraph.graph.edges[edge].desc);
      copy_into(context_, value, constants[edge], registry::Origin::kReadout);
    }
    return constants;
  }

  Context& context_;
  Graph& graph_;
  std::span<const TensorRef> parameters_;
  std::vector<Assignment> assigned_;
  std::vector<int> uses_;
  std::vector<Node> constant_nodes_;
  Partitioning made_;
};

}  // namespace

// Training would compile on every step, and nothing says that a partition is fit for real time.
bool may_partition(Context& context, const Graph& graph) {
  const Dispatcher& dispatcher = context.dispatcher();
  const auto partitions = [](const registry::Plugin* plugin) {
    return plugin->partitioner.has_value();
  };
  const auto is_on_host = [](const Edge& edge) { return edge.desc->device()->is_host(); };
  return std::ranges::any_of(dispatcher.catalog().plugins(), partitions) && !context.training &&
         !context.recording && !dispatcher.wants_real_time() &&
         std::ranges::all_of(graph.edges, is_on_host);
}

Partitioning partition(Context& context, Graph& graph, std::span<const TensorRef> parameters,
                       bool is_open) {
  return Cutter(context, graph, parameters, is_open).run();
}

}  // namespace opdock::core
