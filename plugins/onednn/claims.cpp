// Finds each convolution and matrix product that a bias, a residual or a relu follows.
#include "common/matcher.hpp"
#include "onednn/fused.hpp"

namespace opdock::onednn {

// Each longer claim is made besides the shorter ones, since its end may go to another product.
void claim_products(Fusion& fusion) {
  using common::Matcher;
  const Matcher matcher(fusion);
  for (int32_t index = 0; index < fusion.node_count(); ++index) {
    const bool is_matmul = matcher.is(index, "matmul");
    if (!is_matmul && !matcher.is(index, "conv")) continue;
    const GraphNode product = fusion.node(index);
    const Ints shape = product.output().shape();
    if (is_matmul && std::min(product.input(0).rank(), product.input(1).rank()) < 2) continue;
    Claim claim = matcher.claim_of(index, text("onednn.", product.op()));
    claim.attributes.push_back(named("shape", shape));
    const int32_t bias = is_matmul ? matcher.take_addend(claim, shape.last(1)) : Matcher::kNone;
    if (bias != Matcher::kNone) {
      claim.inputs.push_back(bias);
      matcher.add(claim);
    }
    if (matcher.take_residual(claim)) matcher.add(claim);
    if (const int32_t relu = matcher.sole_user(claim.nodes.back(), "relu");
        relu != Matcher::kNone) {
      claim.nodes.push_back(relu);
      claim.attributes.push_back(named("activation", "relu"));
      matcher.add(claim);
    }
  }
}

}  // namespace opdock::onednn
