#include "core/graph/graph.hpp"

#include <bit>

#include "registry/offers.hpp"

namespace opdock::core {
namespace {

bool is_constant(const Graph& graph, const Node& node) {
  return node.is_pure() && !node.is_open() && std::ranges::all_of(node.inputs, [&](EdgeId input) {
           return graph.edges[input].is_constant;
         });
}

std::string bits_of(Reals reals) {
  return {reinterpret_cast<const char*>(reals.data()), reals.size_bytes()};
}

}  // namespace

EdgeId Graph::add_edge(Edge edge) {
  edges.push_back(std::move(edge));
  return static_cast<EdgeId>(edges.size() - 1);
}

void Graph::find_constants() {
  for (const Node& node : nodes) {
    for (const EdgeId output : node.outputs) edges[output].is_constant = is_constant(*this, node);
  }
}

EdgeId Graph::emit(Context& context, Node node) {
  const bool constant = is_constant(*this, node);
  const NodeCall call(*this, node);
  const registry::Inference inference = call.infer(context);
  node.outputs.clear();
  for (const auto& result : inference.results()) {
    node.outputs.push_back(add_edge(
        {.desc = context.intern(registry::settled(result.desc)), .is_constant = constant}));
  }
  const EdgeId first = node.outputs.empty() ? kNone : node.outputs[0];
  nodes.push_back(std::move(node));
  return first;
}

std::vector<int> Graph::uses() const {
  std::vector<int> counts(edges.size());
  for (const Node& node : nodes) {
    for (const EdgeId input : node.inputs) ++counts[input];
  }
  for (const EdgeId result : results) ++counts[result];
  return counts;
}

std::vector<int> Graph::producers() const {
  std::vector<int> producer(edges.size(), kNone);
  for (int i = 0; i < std::ssize(nodes); ++i) {
    for (const EdgeId output : nodes[i].outputs) producer[output] = i;
  }
  return producer;
}

bool has_exposed_literal(const Graph& graph) {
  return std::ranges::any_of(graph.edges, [&](const Edge& edge) {
    return edge.source == Edge::Source::kLiteral && edge.is_constant &&
           graph.literals[edge.index]->storage().is_exposed();
  });
}

void note_lost_claim(Node& node, const PartitionNotes::LostClaim& claim) {
  Site site = *node.site;
  PartitionNotes notes = site.notes ? *site.notes : PartitionNotes();
  if (std::ranges::count(notes.lost, claim) > 0) return;
  notes.lost.push_back(claim);
  site.notes = std::make_shared<PartitionNotes>(std::move(notes));
  node.site = std::make_shared<Site>(std::move(site));
}

NodeCall::NodeCall(const Graph& graph, const Node& node) : attributes_(node.attributes) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Edge& edge = graph.edges[node.inputs[i]];
    inputs_.push_back(edge.desc.get());
    if (node.op->is_weight(i) && edge.is_constant) call_.constant_weights |= uint64_t{1} << i;
  }
  call_.op = node.op;
  if (node.site) call_.scope = node.site->scope;
  call_.inputs = span_of(inputs_);
  call_.attributes = {attributes_.data(), node.attributes.size()};
}

void NodeCall::require(const Descriptor& output) {
  outputs_.push_back(&output);
  call_.outputs = span_of(outputs_);
}

void NodeCall::require_outputs(const Graph& graph, const Node& node) {
  for (const EdgeId output : node.outputs) require(graph.desc(output));
}

std::string recipe_of(const Value& attribute) {
  const od_kind kind = attribute.kind();
  const std::string value = kind == OD_FLAG     ? text(int{attribute.flag()})
                            : kind == OD_INT    ? text(attribute.integer())
                            : kind == OD_FLOAT  ? text(std::bit_cast<int64_t>(attribute.real()))
                            : kind == OD_STRING ? attribute.string()
                            : kind == OD_INTS   ? text(attribute.ints())
                            : kind == OD_FLOATS ? bits_of(attribute.reals())
                                                : "";
  return text(' ', attribute.key(), '/', kind, '/', value.size(), '=', value);
}

const od_value& canonical(const registry::Inference& inference, std::string_view name) {
  return *std::ranges::find(inference.attributes(), name, &od_value::key);
}

}  // namespace opdock::core
