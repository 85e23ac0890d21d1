#include "core/graph/passes/claims.hpp"

#include <map>
#include <unordered_map>

namespace opdock::core {

// The shape rule's word on each distinct call. Networks repeat their layers, so there are few, and
// they stay in the CPU's caches however large the graph is.
class Claims::Signatures {
 public:
  struct Entry {
    Entry(const Context& context, const Call& call)
        : key(od_get_api(), call),
          inference(od_get_api(), key.call(), context.runtime().cpu(),
                    context.dispatcher().machine()),
          lent(*call.op, inference.attributes(), context.dispatcher().machine()),
          signature(lent.with(key.call().inputs, key.call().outputs)) {}

    registry::Key key;
    registry::Inference inference;
    registry::LentSignature lent;
    const od_signature* signature;
  };

  Signatures(const Context& context, const Graph& graph) : context_(context), graph_(graph) {}

  const Entry& of(const Node& node) {
    NodeCall call(graph_, node);
    call.require_outputs(graph_, node);
    const uint64_t hash = call.get().hash();
    for (auto [entry, end] = entries_.equal_range(hash); entry != end; ++entry) {
      if (entry->second->key.matches(call.get(), hash)) return *entry->second;
    }
    return *entries_.emplace(hash, std::make_unique<Entry>(context_, call.get()))->second;
  }

 private:
  const Context& context_;
  const Graph& graph_;
  std::unordered_multimap<uint64_t, std::unique_ptr<Entry>> entries_;
};

Claims::Claims(Context& context, const Graph& graph) : context_(context), graph_(graph) {
  const auto& plugins = context.dispatcher().catalog().plugins();
  if (std::ranges::all_of(plugins, [](const auto* plugin) { return plugin->fusers.empty(); }))
    return;

  const std::vector<int> producers = graph.producers();
  const std::vector<int> uses = graph.uses();
  edges_.reserve(graph.edges.size());
  for (size_t i = 0; i < graph.edges.size(); ++i) {
    edges_.push_back({sizeof(od_edge), graph.edges[i].is_constant ? OD_EDGE_CONSTANT : 0,
                      producers[i], uses[i]});
  }
  std::vector<const od_edge*> edges(edges_.size());
  std::iota(edges.begin(), edges.end(), edges_.data());
  signatures_ = std::make_unique<Signatures>(context, graph);
  std::vector<od_node> nodes(graph.nodes.size());
  std::vector<const od_node*> pointers(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    nodes[i] = {sizeof(od_node), node.op->flags & ~OD_OP_TRACES_SIZES,
                signatures_->of(node).signature, node.inputs.data(), node.outputs.data()};
    pointers[i] = &nodes[i];
  }
  const od_graph raw{sizeof raw, static_cast<int32_t>(nodes.size()), std::ssize(edges_),
                     pointers.data(), edges.data()};

  for (const registry::Plugin* plugin : plugins) {
    for (const od_fuser_def& fuser : plugin->fusers) {
      holds_at_any_size_ = (fuser.flags & OD_FUSER_ANY_SIZE) != 0;
      try {
        check(od_get_api(), fuser.claim(fuser.state, &raw, this));
        throw_mistake();
      } catch (const Error& error) {
        fail(error.code() == OD_OUT_OF_MEMORY ? OD_OUT_OF_MEMORY : OD_FAILED, "the fuser ",
             plugin->name, '/', fuser.name, " failed: ", error.what());
      }
    }
  }
}

Claims::~Claims() = default;

void Claims::add(const od_claim* foreign) {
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
  replacement.is_tied = !holds_at_any_size_;
  replacement.site = graph_.nodes[claim.nodes.front()].site;
  replacement.outputs = graph_.nodes[claim.nodes.back()].outputs;
  const registry::Inference& inference = signatures_->of(replacement).inference;
  check_result_count(*replacement.op, inference.results().size(), replacement.outputs.size());
  for (size_t i = 0; i < replacement.outputs.size(); ++i) {
    registry::check_output(replacement.op->name, i, graph_.desc(replacement.outputs[i]),
                           *inference.results()[i].desc);
  }
  checked.push_back(std::move(claim));
}

void Claims::check_edges(const CheckedClaim& claim) const {
  std::map<EdgeId, int> uses_inside;
  for (const int node : claim.nodes) {
    for (const EdgeId input : graph_.nodes[node].inputs) ++uses_inside[input];
  }
  for (const EdgeId input : claim.replacement.inputs) {
    if (!uses_inside.contains(input) ||
        std::ranges::binary_search(claim.nodes, edges_[input].producer)) {
      fail(OD_FAILED, "edge ", input, " is not one that the claimed nodes take from outside");
    }
  }
  for (const int node : std::span(claim.nodes).first(claim.nodes.size() - 1)) {
    for (const EdgeId output : graph_.nodes[node].outputs) {
      if (uses_inside[output] != edges_[output].uses) {
        fail(OD_FAILED, "the result of the claimed ", graph_.nodes[node].op->name,
             " is used outside the claim");
      }
    }
  }
}

}  // namespace opdock::core
