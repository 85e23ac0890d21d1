// Finds layer norms and RMS norms that an exporter has spelled out.
#pragma once

#include "common/matcher.hpp"

namespace opdock::common {
namespace detail {

// A norm is found from its end, and each of its parts adds to this.
struct SpelledNorm {
  std::vector<int32_t> nodes{};
  std::vector<int32_t> scalars{};
  int64_t first_axis = 0;
};

class NormFinder {
 public:
  NormFinder(const Matcher& graph, const char* op) : graph_(graph), op_(op) {}

  std::vector<Claim> ending_at(int32_t index) && {
    if (graph_.is(index, "divide"))
      claim_norm(index, graph_.input(index, 0), graph_.input(index, 1), kNone);
    for (const int side : {0, 1}) {
      const int32_t inverse =
          graph_.is(index, "multiply") ? graph_.maker(graph_.input(index, side), "divide") : kNone;
      if (inverse != kNone && is_scalar(inverse, 0))
        claim_norm(index, graph_.input(index, 1 - side), graph_.input(inverse, 1), inverse);
    }
    return std::move(claims_);
  }

 private:
  static constexpr int32_t kNone = Matcher::kNone;

  bool is_scalar(int32_t index, int operand) const {
    return graph_.node(index).input(operand).elements() == 1 &&
           graph_.node(index).input(operand).rank() <= graph_.node(index).input(1 - operand).rank();
  }

  // The first of the last axes that `edge` is a mean over, if it is one and keeps them.
  std::optional<int64_t> mean_axis(int32_t edge) const {
    const int32_t mean = graph_.maker(edge, "mean");
    if (mean == kNone || !graph_.node(mean).flag("keepdims")) return std::nullopt;
    const Ints axes = graph_.node(mean).ints("axes");
    if (axes.empty() || axes[0] + std::ssize(axes) != graph_.node(mean).output().rank()) return {};
    return axes[0];
  }

  // Matches `edge` with sqrt(mean(centered ** 2) + epsilon).
  std::optional<SpelledNorm> deviation_of(int32_t centered, int32_t edge) const {
    const int32_t root = graph_.maker(edge, "sqrt");
    const int32_t sum = root == kNone ? kNone : graph_.maker(graph_.input(root, 0), "add");
    if (sum == kNone) return std::nullopt;
    const int side = mean_axis(graph_.input(sum, 0)) ? 0 : 1;
    const std::optional<int64_t> axis = mean_axis(graph_.input(sum, side));
    if (!axis || !is_scalar(sum, 1 - side)) return std::nullopt;
    const int32_t mean = graph_.maker(graph_.input(sum, side), "mean");
    const int32_t square = graph_.fusion().edge(graph_.input(mean, 0)).producer;
    const bool powers = graph_.is(square, "pow") && is_scalar(square, 1);
    const bool multiplies = graph_.is(square, "multiply") && graph_.input(square, 1) == centered;
    if (!(powers || multiplies) || graph_.input(square, 0) != centered) return std::nullopt;
    SpelledNorm norm{{square, mean, sum, root}, {graph_.input(sum, 1 - side)}, *axis};
    if (powers) norm.scalars.push_back(graph_.input(square, 1));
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
      norm->scalars.push_back(graph_.input(inverse, 0));
    }
    norm->nodes.push_back(index);
    const auto claim_on = [&](int32_t x, bool centers) {
      Claim head{
          norm->nodes,
          op_,
          norm->scalars,
          {named("first_axis", norm->first_axis), named("scalars", std::ssize(norm->scalars)),
           named("centers", centers), named("powers", powers)}};
      head.inputs.insert(head.inputs.begin(), x);
      claims_.push_back(std::move(head));
    };
    claim_on(centered, false);
    const int32_t difference = graph_.maker(centered, "subtract");
    if (difference == kNone || mean_axis(graph_.input(difference, 1)) != norm->first_axis) return;
    const int32_t mean = graph_.maker(graph_.input(difference, 1), "mean");
    if (graph_.input(mean, 0) != graph_.input(difference, 0)) return;
    norm->nodes.insert(norm->nodes.end(), {mean, difference});
    claim_on(graph_.input(mean, 0), true);
  }

  const Matcher& graph_;
  const char* op_;
  std::vector<Claim> claims_;
};

}  // namespace detail

// Claims of the norms whose last node is `index`. Their operator takes x and then `scalars` tensors
// of one element: epsilon, with `powers` an exponent, and perhaps a numerator. It normalizes over
// the axes from `first_axis` on, and with `centers` subtracts their mean first.
inline std::vector<Claim> spelled_norms(const Matcher& graph, int32_t index, const char* op) {
  return detail::NormFinder(graph, op).ending_at(index);
}

}  // namespace opdock::common
