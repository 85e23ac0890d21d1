// Finds each convolution with its prologue and its epilogue, and the rows of separable layers.
#include "simd/fusion/epilogues.hpp"
#include "simd/fusion/fusers.hpp"
#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {
namespace {

class ConvolutionFinder : common::Matcher {
 public:
  using Matcher::Matcher;

  void claim_around(int32_t index) const {
    if (!is(index, "conv")) return;
    Claim claim = claim_of(index, "simd.conv");
    if (node(index).input_count() > 2) claim.attributes.push_back(named("bias", true));
    claim_with_epilogues(claim);
    if (take_prologue(claim, node(index).input(0))) claim_with_epilogues(claim);
    if (is_pointwise(index) || is_depthwise(index))
      extend_separable({.claim = {{}, "", {input(index, 0)}}}, index);
  }

 private:
  // The layers of simd.separable or simd.bottleneck that have been found so far.
  struct Separable {
    Claim claim;
    Shape biases{};
    Shape operands{};
    bool has_depthwise = false;
  };

  bool is_depthwise(int32_t index) const {
    const DescView weight = node(index).input(1);
    return weight.rank() == 4 && weight.extent(3) > 1 && weight.extent(1) == 1 &&
           weight.extent(0) == node(index).integer("groups");
  }
  bool is_pointwise(int32_t index) const {
    const GraphNode conv = node(index);
    return conv.input(1).rank() == 4 && element_count(conv.input(1).shape().last(2)) == 1 &&
           conv.integer("groups") == 1 && std::ranges::max(conv.ints("stride")) == 1 &&
           std::ranges::max(conv.ints("padding")) == 0;
  }

  // Adds a layer with each of its epilogues, and goes on to the next.
  void extend_separable(Separable row, int32_t index) const {
    const size_t place = row.biases.size();
    const bool is_last = row.has_depthwise;
    const GraphNode conv = node(index);
    Claim& head = row.claim;
    head.nodes.push_back(index);
    head.inputs.insert(head.inputs.begin() + 1 + static_cast<int64_t>(place), input(index, 1));
    if (conv.input_count() > 2) head.inputs.push_back(input(index, 2));
    row.biases.push_back(conv.input_count() - 2);
    if (is_depthwise(index)) {
      std::ranges::copy(claim_of(index, "").attributes, std::back_inserter(head.attributes));
      row.has_depthwise = true;
    }
    const auto takes = is_last ? Epilogue::takes_by_channel : Epilogue::is_small;
    for_each_epilogue(
        *this, head, index,
        [&](const DescView& operand) { return takes(operand, conv.output().shape()); },
        [&](Claim whole, int32_t last) {
          Separable longer{whole, row.biases, row.operands, row.has_depthwise};
          longer.operands.push_back(std::ssize(whole.inputs) - std::ssize(head.inputs));
          if (place > 0) {
            whole.op = kSeparableConvolutions[place - 1];
            whole.attributes.push_back(named("biases", longer.biases));
            whole.attributes.push_back(named("operands", longer.operands));
            add(whole);
          }
          const int32_t next = is_last ? kNone : sole_user(last, "conv");
          if (next != kNone && input(next, 0) == node(last).output_edge() &&
              (row.has_depthwise ? is_pointwise(next) : is_depthwise(next)))
            extend_separable(std::move(longer), next);
        },
        kSeparableSteps[place]);
  }

  // The claim, and each longer one too, since its end may go to another convolution.
  void claim_with_epilogues(Claim claim) const {
    const GraphNode conv = node(claim.nodes.back());
    const Ints shape = conv.output().shape();
    // A depthwise kernel cannot overwrite a residual, so there it is an operand like any other.
    const bool is_channelwise = conv.integer("groups") > 1 && conv.input(1).extent(1) == 1;
    if (Claim longer = claim; !is_channelwise && take_residual(longer)) {
      add(claim);
      claim = std::move(longer);
    }
    for_each_epilogue(
        *this, claim, claim.nodes.back(),
        [&](const DescView& operand) { return Epilogue::takes_by_channel(operand, shape); },
        [&](const Claim& whole, int32_t /*last*/) {
          const auto operands = std::span(whole.inputs).subspan(claim.inputs.size());
          if (std::ranges::none_of(operands, [&](int32_t edge) { return is_shortcut(edge); }))
            add(whole);
        });
  }

  // Whether another convolution makes it, just for an `add`, which that one does in its registers.
  bool is_shortcut(int32_t edge) const {
    const int32_t conv = sole_maker(edge, "conv");
    const int32_t sum =
        conv != kNone && node(conv).integer("groups") == 1 ? sole_user(conv, "add") : kNone;
    return sum != kNone &&
           std::ranges::equal(node(sum).input(0).shape(), node(sum).input(1).shape());
  }

  // Takes in x * scale, where the convolution reads that, perhaps with a shift and a relu after it.
  bool take_prologue(Claim& claim, const DescView& x) const {
    if (const int32_t relu = sole_maker(claim.inputs[0], "relu"); relu != kNone) {
      claim.nodes.insert(claim.nodes.begin(), relu);
      claim.inputs[0] = input(relu, 0);
      claim.attributes.push_back(named("relu_input", true));
    }
    const auto place = std::ssize(claim.inputs);
    const auto take = [&](std::string_view op, const char* flag) {
      const int32_t index = sole_maker(claim.inputs[0], op);
      if (index == kNone) return false;
      const int main = std::ranges::equal(node(index).input(0).shape(), x.shape()) ? 0 : 1;
      if (!std::ranges::equal(node(index).input(main).shape(), x.shape()) ||
          !is_per_channel(node(index).input(1 - main), x.shape())) {
        return false;
      }
      claim.nodes.insert(claim.nodes.begin(), index);
      claim.inputs[0] = input(index, main);
      claim.inputs.insert(claim.inputs.begin() + place, input(index, 1 - main));
      claim.attributes.push_back(named(flag, true));
      return true;
    };
    take("add", "shift");
    return take("multiply", "scale");
  }
};

}  // namespace

void claim_convolutions(Fusion& fusion) {
  const ConvolutionFinder finder(fusion);
  for (int32_t index = 0; index < fusion.node_count(); ++index) finder.claim_around(index);
}

}  // namespace opdock::simd
