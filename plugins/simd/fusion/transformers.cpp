// Finds products with weights, attention, and norms that are spelled out, each with its epilogue.
#include "simd/fusion/epilogues.hpp"
#include "simd/fusion/fusers.hpp"

namespace opdock::simd {
namespace {

// A norm is found from its end, and each of its parts adds to this.
struct SpelledNorm {
  std::vector<int32_t> nodes{};
  std::vector<int32_t> scalars{};
  int64_t first_axis = 0;
};

class TransformerFinder : common::Matcher {
 public:
  using Matcher::Matcher;

  void claim_from(int32_t index) {
    if (is(index, "matmul")) {
      claim_dense(index);
      claim_attention(index);
    }
    if (is(index, "divide")) claim_norm(index, input(index, 0), input(index, 1), kNone);
    for (const int side : {0, 1}) {
      const int32_t inverse = is(index, "multiply") ? maker(input(index, side), "divide") : kNone;
      if (inverse != kNone && is_scalar(inverse, 0))
        claim_norm(index, input(index, 1 - side), input(inverse, 1), inverse);
    }
  }

 private:
  bool is_scalar(int32_t index, int operand) const {
    return node(index).input(operand).elements() == 1 &&
           node(index).input(operand).rank() <= node(index).input(1 - operand).rank();
  }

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

  // The first of the last axes that `edge` is a mean over, if it is one and keeps them.
  std::optional<int64_t> mean_axis(int32_t edge) const {
    const int32_t mean = maker(edge, "mean");
    if (mean == kNone || !node(mean).flag("keepdims")) return std::nullopt;
    const Ints axes = node(mean).ints("axes");
    if (axes.empty() || axes[0] + std::ssize(axes) != node(mean).output().rank()) return {};
    return axes[0];
  }

  // Matches `edge` with sqrt(mean(centered ** 2) + epsilon).
  std::optional<SpelledNorm> deviation_of(int32_t centered, int32_t edge) const {
    const int32_t root = maker(edge, "sqrt");
    const int32_t sum = root == kNone ? kNone : maker(input(root, 0), "add");
    if (sum == kNone) return std::nullopt;
    const int side = mean_axis(input(sum, 0)) ? 0 : 1;
    const std::optional<int64_t> axis = mean_axis(input(sum, side));
    if (!axis || !is_scalar(sum, 1 - side)) return std::nullopt;
    const int32_t mean = maker(input(sum, side), "mean");
    const int32_t square = fusion().edge(input(mean, 0)).producer;
    const bool powers = is(square, "pow") && is_scalar(square, 1);
    const bool multiplies = is(square, "multiply") && input(square, 1) == centered;
    if (!(powers || multiplies) || input(square, 0) != centered) return std::nullopt;
    SpelledNorm norm{{square, mean, sum, root}, {input(sum, 1 - side)}, *axis};
    if (powers) norm.scalars.push_back(input(square, 1));
    return norm;
  }

  // Node `index` divides `centered` by `deviation`, or multiplies it by what `inverse` makes of
  // that.
  void claim_norm(int32_t index, int32_t centered, int32_t deviation, int32_t inverse) {
    std::optional<SpelledNorm> norm = deviation_of(centered, deviation);
    if (!norm) return;
    const bool powers = norm->scalars.size() == 2;
    if (inverse != kNone) {
      norm->nodes.push_back(inverse);
      norm->scalars.push_back(input(inverse, 0));
    }
    norm->nodes.push_back(index);
    const auto claim_on = [&](int32_t x, bool centers) {
      Claim head{
          norm->nodes,
          "simd.norm",
          norm->scalars,
          {named("first_axis", norm->first_axis), named("scalars", std::ssize(norm->scalars)),
           named("centers", centers), named("powers", powers)}};
      head.inputs.insert(head.inputs.begin(), x);
      for_each_ending(head, index, [&](const Claim& claim, int32_t /*last*/) { add(claim); });
    };
    claim_on(centered, false);
    const int32_t difference = maker(centered, "subtract");
    if (difference == kNone || mean_axis(input(difference, 1)) != norm->first_axis) return;
    const int32_t mean = maker(input(difference, 1), "mean");
    if (input(mean, 0) != input(difference, 0)) return;
    norm->nodes.insert(norm->nodes.end(), {mean, difference});
    claim_on(input(mean, 0), true);
  }
};

}  // namespace

void claim_transformer_layers(Fusion& fusion) {
  TransformerFinder finder(fusion);
  for (int32_t index = 0; index < fusion.node_count(); ++index) finder.claim_from(index);
}

}  // namespace opdock::simd
