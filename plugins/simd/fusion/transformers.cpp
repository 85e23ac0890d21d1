// Finds products with weights, attention, and norms that are spelled out, each with its epilogue.
#include "common/spelled_norms.hpp"
#include "simd/fusion/epilogues.hpp"
#include "simd/fusion/fusers.hpp"

namespace opdock::simd {
namespace {

class TransformerFinder : common::Matcher {
 public:
  using Matcher::Matcher;

  void claim_from(int32_t index) {
    if (is(index, "matmul")) {
      claim_dense(index);
      claim_attention(index);
    }
    for (const Claim& head : common::spelled_norms(*this, index, "simd.norm"))
      for_each_ending(head, index, [&](const Claim& claim, int32_t /*last*/) { add(claim); });
  }

 private:
  void for_each_ending(const Claim& head, int32_t from,
                       const std::function<void(Claim claim, int32_t last)>& visit) const {
    for_each_epilogue(
        *this, head, from, [](const DescView& /*operand*/) { return true; }, visit);
  }

  void claim_dense(int32_t index) {
    if (node(index).input(0).rank() < 2 || node(index).input(1).rank() != 2 ||
        !is_constant(input(index, 1))) {
      return;
    }
    for_each_ending(claim_of(index, "simd.dense"), index, [&](const Claim& claim, int32_t last) {
      if (last != index) add(claim);
    });
  }

  // Whether a product of matrices has the batch axes of its first operand.
  bool keeps_batch(int32_t index) const {
    const Ints a = node(index).input(0).shape();
    const Ints y = node(index).output().shape();
    return a.size() >= 2 && node(index).input(1).rank() >= 2 &&
           std::ranges::equal(a.first(a.size() - 1), y.first(y.size() - 1));
  }

  void claim_attention(int32_t index) {
    if (!keeps_batch(index)) return;
    const Shape last_axis{node(index).output().rank() - 1};
    const Claim head = claim_of(index, "simd.attention");
    for_each_ending(head, index, [&](Claim claim, int32_t last) {
      const int32_t softmax = sole_user(last, "softmax");
      if (softmax == kNone || !std::ranges::equal(node(softmax).ints("axes"), last_axis)) return;
      const int32_t product = sole_user(softmax, "matmul");
      if (product == kNone || input(product, 0) != node(softmax).output_edge() ||
          !keeps_batch(product)) {
        return;
      }
      claim.nodes.insert(claim.nodes.end(), {softmax, product});
      claim.inputs.insert(claim.inputs.begin() + 2, input(product, 1));
      add(claim);
    });
  }
};

}  // namespace

void claim_transformer_layers(Fusion& fusion) {
  TransformerFinder finder(fusion);
  for (int32_t index = 0; index < fusion.node_count(); ++index) finder.claim_from(index);
}

}  // namespace opdock::simd
