// Finds sums of convolutions over lines with too few channels to fill a vector's worth of work.
#include "simd/fusion/epilogues.hpp"
#include "simd/fusion/fusers.hpp"
#include "simd/ops/conv/along_time.hpp"

namespace opdock::simd {
namespace {

class LineSumFinder : common::Matcher {
 public:
  using Matcher::Matcher;

  void claim_at(int32_t index) const {
    if (!is_thin_conv(index) && !is_sum_of_lines(index)) return;
    const int32_t user = sole_user(index, "add");
    Sum sum;
    take(index, sum);
    // A longer sum takes this one in, if it has room.
    if ((user != kNone && is_sum_of_lines(user) && sum.has_room()) ||
        (sum.dilations.empty() && sum.addends.size() < 3))
      return;
    std::ranges::sort(sum.nodes);
    Claim claim{sum.nodes, "simd.conv_sum", sum.operands};
    for (const auto* edges : {&sum.biases, &sum.addends})
      claim.inputs.insert(claim.inputs.end(), edges->begin(), edges->end());
    claim.attributes = {named("dilations", sum.dilations), named("biases", std::ssize(sum.biases)),
                        named("addends", std::ssize(sum.addends))};
    for_each_epilogue(
        *this, claim, index, [](const DescView& /*operand*/) { return true; },
        [&](const Claim& whole, int32_t /*last*/) { add(whole); });
  }

 private:
  struct Sum {
    bool has_room() const { return nodes.size() + 2 < kMostAddends; }

    std::vector<int32_t> nodes, operands, biases, addends;
    Shape dilations;
  };

  static bool is_thin_lines(const DescView& x) {
    constexpr int64_t kFewestFrames = 2;
    return x.rank() == 3 && x.extent(1) <= kMostThinChannels && x.extent(2) >= kFewestFrames &&
           !x.is_opaque() && !x.is_blocked() && x.stride(2) == 1;
  }
  bool is_thin_conv(int32_t index) const {
    constexpr int64_t kMostTaps = 64;
    if (!is(index, "conv")) return false;
    const GraphNode conv = node(index);
    return is_thin_lines(conv.input(0)) && conv.output().extent(1) <= kMostThinChannels &&
           conv.input(1).extent(2) <= kMostTaps && conv.integer("groups") == 1 &&
           conv.ints("stride")[0] == 1 && std::ranges::max(conv.ints("padding")) == 0;
  }
  bool is_sum_of_lines(int32_t index) const {
    return is(index, "add") && is_thin_lines(node(index).input(0)) &&
           is_thin_lines(node(index).input(1)) &&
           std::ranges::equal(node(index).input(0).shape(), node(index).input(1).shape());
  }

  void take(int32_t index, Sum& sum) const {
    sum.nodes.push_back(index);
    if (is(index, "conv")) {
      sum.operands.insert(sum.operands.end(), {input(index, 0), input(index, 1)});
      if (node(index).input_count() > 2) sum.biases.push_back(input(index, 2));
      return sum.dilations.push_back(node(index).ints("dilation")[0]);
    }
    for (const int32_t edge : node(index).input_edges()) {
      const int32_t maker = fusion().edge(edge).uses == 1 ? fusion().edge(edge).producer : kNone;
      const bool is_taken =
          sum.has_room() &&
          (is_sum_of_lines(maker) ||
           (is_thin_conv(maker) && sum.dilations.size() < kMostSummedConvolutions));
      is_taken ? take(maker, sum) : sum.addends.push_back(edge);
    }
  }
};

}  // namespace

void claim_line_sums(Fusion& fusion) {
  const LineSumFinder finder(fusion);
  for (int32_t index = 0; index < fusion.node_count(); ++index) finder.claim_at(index);
}

}  // namespace opdock::simd
