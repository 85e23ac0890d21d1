// Finds products with weights, attention, and norms that are spelled out, each with its tail.
#include <set>

#include "simd/gemm/epilogue.hpp"
#include "simd/transformers/transformers.hpp"

namespace opdock::simd::transformers {
namespace {

constexpr int32_t kNone = -1;

// A norm is found from its end, and each of its parts adds to this.
struct SpelledNorm {
  std::vector<int32_t> nodes{};
  std::vector<int32_t> scalars{};
  int64_t first_axis = 0;
};

class Finder {
 public:
  explicit Finder(Fusion& fusion) : fusion_(fusion), users_(fusion.edge_count()) {
    for (int32_t index = 0; index < fusion.node_count(); ++index) {
      for (const int32_t edge : fusion.node(index).input_edges()) users_[edge].push_back(index);
    }
  }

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
  GraphNode node(int32_t index) const { return fusion_.node(index); }
  int32_t input(int32_t index, int operand) const { return node(index).input_edges()[operand]; }

  bool is(int32_t index, std::string_view op) const {
    return index != kNone && node(index).op() == op && takes_floats(node(index));
  }
  static bool takes_floats(const GraphNode& call) {
    for (int i = 0; i < call.input_count(); ++i) {
      const bool is_condition = i == 0 && call.op() == "where";
      if (call.input(i).dtype() != (is_condition ? DType::kBool : DType::kFloat32)) return false;
    }
    return true;
  }
  bool is_scalar(int32_t index, int operand) const {
    return node(index).input(operand).elements() == 1 &&
           node(index).input(operand).rank() <= node(index).input(1 - operand).rank();
  }
  int32_t maker(int32_t edge, std::string_view op) const {
    return is(fusion_.edge(edge).producer, op) ? fusion_.edge(edge).producer : kNone;
  }
  int32_t sole_user(int32_t index, std::string_view op) const {
    const std::vector<int32_t>& users = users_[node(index).output_edge()];
    return users.size() == 1 && is(users[0], op) ? users[0] : kNone;
  }

  // Makes the claim if nothing else needs what its nodes pass to each other.
  void add(const Claim& claim) {
    const int32_t last = std::ranges::max(claim.nodes);
    const auto is_inside = [&](int32_t index) {
      return std::ranges::count(claim.nodes, index) > 0;
    };
    for (const int32_t index : claim.nodes) {
      const int32_t edge = node(index).output_edge();
      if (index != last &&
          std::ranges::count_if(users_[edge], is_inside) != fusion_.edge(edge).uses)
        return;
    }
    const auto is_made_inside = [&](int32_t edge) {
      return is_inside(fusion_.edge(edge).producer);
    };
    if (std::ranges::none_of(claim.inputs, is_made_inside)) fusion_.add(claim);
  }

  // `head` with elementwise `steps` on what node `from` gives. None if those take too much.
  std::optional<Claim> with_tail(Claim head, int32_t from, std::span<const int32_t> steps) const {
    std::vector<int32_t> values{node(from).output_edge()};
    for (const int32_t step : steps) {
      for (const int32_t edge : node(step).input_edges()) {
        if (std::ranges::count(steps, fusion_.edge(edge).producer) == 0 &&
            std::ranges::count(values, edge) == 0) {
          values.push_back(edge);
        }
      }
    }
    if (values.size() > Tail::kMostOperands + 1) return std::nullopt;
    head.inputs.insert(head.inputs.end(), values.begin() + 1, values.end());
    std::string words;
    for (const int32_t step : steps) {
      words += text(words.empty() ? "" : ";", step_name(node(step)));
      for (const int32_t edge : node(step).input_edges())
        words += text(' ', std::ranges::find(values, edge) - values.begin());
      values.push_back(node(step).output_edge());
      head.nodes.push_back(step);
    }
    head.attributes.push_back(named("steps", words));
    return head;
  }

  // Calls visit(claim, last node) for `head` with a tail of each length, from none on.
  template <class Visit>
  void for_each_tail(const Claim& head, int32_t from, const Visit& visit) const {
    std::vector<int32_t> steps;
    std::set<int32_t> waiting;
    for (int32_t last = from; steps.size() <= Tail::kMostSteps; steps.push_back(last)) {
      std::optional<Claim> claim = with_tail(head, from, steps);
      if (!claim) return;
      visit(*claim, last);
      const std::vector<int32_t>& users = users_[node(last).output_edge()];
      waiting.insert(users.begin(), users.end());
      if (waiting.empty()) return;
      last = waiting.extract(waiting.begin()).value();
      if (arity_of(node(last).op()) == 0 || !takes_floats(node(last)) ||
          !std::ranges::equal(node(last).output().shape(), node(from).output().shape())) {
        return;
      }
    }
  }

  void claim_dense(int32_t index) {
    if (node(index).input(0).rank() < 2 || node(index).input(1).rank() != 2 ||
        (fusion_.edge(input(index, 1)).flags & OD_EDGE_CONSTANT) == 0) {
      return;
    }
    for_each_tail({{index}, "simd.dense", {input(index, 0), input(index, 1)}}, index,
                  [&](const Claim& claim, int32_t last) {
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
    const Claim head{{index}, "simd.attention", {input(index, 0), input(index, 1)}};
    for_each_tail(head, index, [&](Claim claim, int32_t last) {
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
    const int32_t square = fusion_.edge(input(mean, 0)).producer;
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
      for_each_tail(head, index, [&](const Claim& claim, int32_t /*last*/) { add(claim); });
    };
    claim_on(centered, false);
    const int32_t difference = maker(centered, "subtract");
    if (difference == kNone || mean_axis(input(difference, 1)) != norm->first_axis) return;
    const int32_t mean = maker(input(difference, 1), "mean");
    if (input(mean, 0) != input(difference, 0)) return;
    norm->nodes.insert(norm->nodes.end(), {mean, difference});
    claim_on(input(mean, 0), true);
  }

  Fusion& fusion_;
  std::vector<std::vector<int32_t>> users_;  // of each edge, once for each use
};

}  // namespace

void claim_layers(Fusion& fusion) {
  Finder finder(fusion);
  for (int32_t index = 0; index < fusion.node_count(); ++index) finder.claim_from(index);
}

}  // namespace opdock::simd::transformers
