#include "core/graph/passes/claims.hpp"

#include <map>

namespace opdock::core {

template <class Definition>
void Claims::show_graph(const Definition& definition, const std::string& who) {
  if (!lent_) lent_.emplace(context_, graph_);
  try {
    check(od_get_api(), definition.claim(definition.state, lent_->get(), this));
    throw_mistake();
  } catch (const Error& error) {
    fail(error.code() == OD_OUT_OF_MEMORY ? OD_OUT_OF_MEMORY : OD_FAILED, who,
         " failed: ", error.what());
  }
}

std::deque<CheckedClaim> Claims::ask_fusers() {
  for (const registry::Plugin* plugin : context_.dispatcher().catalog().plugins()) {
    for (const od_fuser_def& fuser : plugin->fusers) {
      const Override asked(fuser_, &fuser);
      show_graph(fuser, text("the fuser ", plugin->name, '/', fuser.name));
    }
  }
  return std::exchange(fusions_, {});
}

std::vector<NodeClaim> Claims::ask(const registry::Partitioner& partitioner) {
  node_claims_.assign(graph_.nodes.size(), {});
  show_graph(partitioner, "the partitioner of " + partitioner.plugin->name);
  return std::exchange(node_claims_, {});
}

void Claims::answer(int32_t node, NodeClaim claim) {
  if (fuser_ != nullptr) fail(OD_FAILED, "a fuser answers with od_claims_add");
  if (node < 0 || node >= std::ssize(node_claims_)) fail(OD_FAILED, "the graph has no node ", node);
  if (!(claim.cost_ns >= 0)) fail(OD_FAILED, "the cost of node ", node, " is negative or NaN");
  node_claims_[node] = std::move(claim);
}

void Claims::add(const od_claim* foreign) {
  if (fuser_ == nullptr) fail(OD_FAILED, "a partitioner answers with od_claims_take");
  const od_claim raw = registry::read_sized(foreign, "the claim");
  const auto nodes = given(raw.nodes, raw.node_count, "the claim's nodes");
  const auto inputs = given(raw.inputs, raw.input_count, "the claim's inputs");
  const Attributes attributes =
      given(raw.attributes, raw.attribute_count, "the claim's attributes");
  CheckedClaim claim{{nodes.begin(), nodes.end()},
                     {&context_.dispatcher().catalog().op(given(raw.op, "the claim's operator")),
                      {inputs.begin(), inputs.end()}}};
  std::ranges::sort(claim.nodes);
  if (nodes.empty() || claim.nodes.front() < 0 || claim.nodes.back() >= std::ssize(graph_.nodes) ||
      std::ranges::adjacent_find(claim.nodes) != claim.nodes.end()) {
    fail(OD_FAILED, "a claim needs distinct nodes of the graph");
  }
  check_edges(claim);

  Node& replacement = claim.replacement;
  check_attributes(*replacement.op, attributes);
  replacement.attributes.reserve(attributes.size());
  for (const od_value& attribute : attributes)
    replacement.attributes.emplace_back(od_get_api(), attribute);
  replacement.is_tied = (fuser_->flags & OD_FUSER_ANY_SIZE) == 0;
  replacement.site = graph_.nodes[claim.nodes.front()].site;
  replacement.outputs = graph_.nodes[claim.nodes.back()].outputs;
  const registry::Inference& inference = lent_->inference_of(replacement);
  check_result_count(*replacement.op, inference.results().size(), replacement.outputs.size());
  for (size_t i = 0; i < replacement.outputs.size(); ++i) {
    registry::check_output(replacement.op->name, i, graph_.desc(replacement.outputs[i]),
                           *inference.results()[i].desc);
  }
  fusions_.push_back(std::move(claim));
}

void Claims::check_edges(const CheckedClaim& claim) const {
  std::map<EdgeId, int> uses_inside;
  for (const int node : claim.nodes) {
    for (const EdgeId input : graph_.nodes[node].inputs) ++uses_inside[input];
  }
  for (const EdgeId input : claim.replacement.inputs) {
    if (!uses_inside.contains(input) ||
        std::ranges::binary_search(claim.nodes, lent_->edge(input).producer)) {
      fail(OD_FAILED, "edge ", input, " is not one that the claimed nodes take from outside");
    }
  }
  for (const int node : std::span(claim.nodes).first(claim.nodes.size() - 1)) {
    for (const EdgeId output : graph_.nodes[node].outputs) {
      if (uses_inside[output] != lent_->edge(output).uses) {
        fail(OD_FAILED, "the result of the claimed ", graph_.nodes[node].op->name,
             " is used outside the claim");
      }
    }
  }
}

}  // namespace opdock::core
