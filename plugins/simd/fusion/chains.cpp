// Finds chains of elementwise operators.
#include "simd/fusion/epilogues.hpp"
#include "simd/fusion/fusers.hpp"
#include "simd/loops/steps.hpp"
#include "simd/ops/chain.hpp"

namespace opdock::simd {
namespace {

// `nodes` are in order, and all have the shape of the result. None if too many inputs come from
// outside, or none of them has that shape.
std::optional<Claim> chain_of(const Fusion& fusion, const std::vector<int32_t>& nodes) {
  Claim claim{nodes, "simd.chain"};
  bool has_whole = false;
  for (const int32_t index : nodes) {
    const GraphNode node = fusion.node(index);
    for (int i = 0; i < node.input_count(); ++i) {
      const int32_t edge = node.input_edges()[i];
      if (std::ranges::count(nodes, fusion.edge(edge).producer) +
              std::ranges::count(claim.inputs, edge) >
          0)
        continue;
      const bool leads =
          !has_whole && std::ranges::equal(node.input(i).shape(), node.output().shape());
      claim.inputs.insert(leads ? claim.inputs.begin() : claim.inputs.end(), edge);
      has_whole = has_whole || leads;
    }
  }
  if (!has_whole || std::ssize(claim.inputs) > kMostChainInputs) return std::nullopt;

  claim.attributes = {named("steps", steps_of(fusion, nodes, claim.inputs))};
  return claim;
}

bool can_chain(const GraphNode& node) {
  return find_step(node.op()) != nullptr && node.op() != "where" && has_one_float_dtype(node);
}

// The latest node that feeds `nodes` and nothing else, and has their shape; or -1.
int32_t feeder_of(const Fusion& fusion, const std::vector<int32_t>& nodes) {
  std::vector<int32_t> used;
  for (const int32_t index : nodes)
    std::ranges::copy(fusion.node(index).input_edges(), std::back_inserter(used));
  int32_t latest = -1;
  for (const int32_t id : used) {
    const od_edge& edge = fusion.edge(id);
    if (edge.producer > latest && std::ranges::count(nodes, edge.producer) == 0 &&
        std::ranges::count(used, id) == edge.uses && can_chain(fusion.node(edge.producer)) &&
        std::ranges::equal(fusion.node(edge.producer).output().shape(),
                           fusion.node(nodes.back()).output().shape())) {
      latest = edge.producer;
    }
  }
  return latest;
}

}  // namespace

// Every length that ends at each node is claimed, since another plugin may take the head of a
// chain.
void claim_chains(Fusion& fusion) {
  for (int32_t last = 0; last < fusion.node_count(); ++last) {
    if (!can_chain(fusion.node(last))) continue;
    std::vector<int32_t> nodes{last};
    for (int32_t feeder = 0;
         nodes.size() < kMostChainSteps && (feeder = feeder_of(fusion, nodes)) >= 0;) {
      nodes.insert(std::ranges::lower_bound(nodes, feeder), feeder);
      if (const std::optional<Claim> claim = chain_of(fusion, nodes)) fusion.add(*claim);
    }
  }
}

}  // namespace opdock::simd
