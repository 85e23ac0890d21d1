// Finds each convolution and matrix product that a bias, a residual or a relu follows.
#include "onednn/fused.hpp"

namespace opdock::onednn {
namespace {

bool is_float32(const GraphNode& node) {
  for (int i = 0; i < node.input_count(); ++i) {
    if (node.input(i).dtype() != DType::kFloat32) return false;
  }
  return true;
}

Claim claim_of_product(int32_t index, const GraphNode& node) {
  Claim claim{{index},
              text("onednn.", node.op()),
              {node.input_edges().begin(), node.input_edges().end()},
              {named("shape", node.output().shape())}};
  if (node.op() == "conv") {
    for (const char* name : {"stride", "padding", "dilation"})
      claim.attributes.push_back(named(name, node.ints(name)));
    claim.attributes.push_back(named("groups", node.integer("groups")));
  }
  return claim;
}

// Takes `next` into the claim, if it can follow what is there. `result` is the claim's so far.
bool extend(Claim& claim, const GraphNode& next, int32_t result, Ints shape) {
  if (!is_float32(next)) return false;
  if (next.op() == "relu") {
    claim.attributes.push_back(named("activation", next.op()));
    return true;
  }
  if (next.op() != "add" || claim.op.ends_with("_add")) return false;
  const int other = next.input_edges()[0] == result ? 1 : 0;
  const Ints added = next.input(other).shape();
  if (claim.op == "onednn.matmul" && claim.inputs.size() == 2 &&
      std::ranges::equal(added, shape.last(1))) {
    claim.inputs.push_back(next.input_edges()[other]);
    return true;
  }
  if (!std::ranges::equal(added, shape)) return false;
  claim.op += "_add";
  claim.inputs.insert(claim.inputs.begin(), next.input_edges()[other]);
  return true;
}

}  // namespace

// Each longer claim is made besides the shorter ones, since its tail may go to another product.
void claim_products(Fusion& fusion) {
  std::vector<int32_t> user(fusion.edge_count(), -1);
  for (int32_t index = 0; index < fusion.node_count(); ++index) {
    for (const int32_t edge : fusion.node(index).input_edges()) user[edge] = index;
  }
  for (int32_t index = 0; index < fusion.node_count(); ++index) {
    const GraphNode product = fusion.node(index);
    if ((product.op() != "conv" && product.op() != "matmul") || !is_float32(product)) continue;
    Claim claim = claim_of_product(index, product);
    int32_t result = product.output_edge();
    while (fusion.edge(result).uses == 1 && user[result] >= 0) {
      const GraphNode next = fusion.node(user[result]);
      if (!extend(claim, next, result, product.output().shape())) break;
      claim.nodes.push_back(user[result]);
      fusion.add(claim);
      if (next.op() != "add") break;
      result = next.output_edge();
    }
  }
}

}  // namespace opdock::onednn
