// Claiming parts of a graph. fusion.h has the full contract.
#pragma once

#include "opdock/cpp/definitions.hpp"

namespace opdock {

class GraphNode : public Signature {
 public:
  explicit GraphNode(const od_node* node) : Signature(node->call), node_(node) {}

  bool has_flag(uint32_t flag) const { return (node_->flags & flag) != 0; }
  std::span<const int32_t> input_edges() const {
    return {node_->inputs, static_cast<size_t>(input_count())};
  }
  int32_t output_edge(int index = 0) const { return node_->outputs[index]; }

 private:
  const od_node* node_;
};

struct Claim {
  std::vector<int32_t> nodes{};
  std::string op{};
  std::vector<int32_t> inputs{};
  std::vector<Value> attributes{};  // each made by `named`
};

class GraphView {
 public:
  explicit GraphView(const od_graph* graph) : graph_(graph) {}

  int32_t node_count() const { return graph_->node_count; }
  int64_t edge_count() const { return graph_->edge_count; }
  GraphNode node(int32_t index) const { return GraphNode(graph_->nodes[index]); }
  const od_edge& edge(int32_t index) const { return *graph_->edges[index]; }
  bool is_constant(int32_t index) const { return (edge(index).flags & OD_EDGE_CONSTANT) != 0; }

 private:
  const od_graph* graph_;
};

// What a fuser reads and answers.
class Fusion : public GraphView {
 public:
  Fusion(const od_api* api, const od_graph* graph, od_claims* claims)
      : GraphView(graph), api_(api), claims_(claims) {}

  void add(const Claim& claim) {
    const LentValues attributes(claim.attributes);
    const od_claim raw{sizeof(od_claim),
                       static_cast<int32_t>(claim.nodes.size()),
                       static_cast<int32_t>(claim.inputs.size()),
                       attributes.size(),
                       claim.nodes.data(),
                       claim.op.c_str(),
                       claim.inputs.data(),
                       attributes.data()};
    api_->claims_add(claims_, &raw);
  }

 private:
  const od_api* api_;
  od_claims* claims_;
};

inline void add_fuser(Registrar& registrar, const std::string& name,
                      std::function<void(Fusion&)> claim, uint32_t flags = 0) {
  using Bound = detail::Bound<decltype(claim)>;
  auto definition = sized<od_fuser_def>();
  definition.name = name.c_str();
  definition.flags = flags;
  definition.state = detail::bind(registrar, std::move(claim));
  definition.claim = [](void* state, const od_graph* graph, od_claims* claims) {
    const auto& bound = *static_cast<Bound*>(state);
    return guard(bound.api, [&] {
      Fusion fusion(bound.api, graph, claims);
      bound.payload(fusion);
    });
  };
  registrar.api()->register_fuser(registrar.get(), &definition);
}

}  // namespace opdock
