// Finds quantized products and convolutions, with their epilogues and a quantize after those.
#include "simd/fusion/epilogues.hpp"
#include "simd/fusion/fusers.hpp"
#include "simd/gemm/epilogue.hpp"

namespace opdock::simd {
namespace {

class QuantizedFinder : common::Matcher {
 public:
  using Matcher::Matcher;

  void claim_from(int32_t index) {
    const GraphNode head = node(index);
    const bool convolves = head.op() == "quantized_conv";
    if ((!convolves && head.op() != "quantized_matmul") || !takes_as_given(head)) return;
    Claim claim = claim_of(index, text("simd.", head.op()));
    if (convolves) {
      claim.attributes = {
          named("stride", head.ints("stride")), named("padding", head.ints("padding")),
          named("dilation", head.ints("dilation")), named("groups", head.integer("groups"))};
    } else {
      claim.attributes = {named("bits", head.integer("bits")),
                          named("block", head.integer("block")),
                          named("compute", std::string(head.string("compute")))};
    }
    claim.attributes.push_back(named("scaled", head.flag("scaled")));
    claim.attributes.push_back(named("head", head.input_count()));
    const auto takes = [&](const DescView& operand) {
      return !convolves || Epilogue::takes_by_channel(operand, head.output().shape());
    };
    for_each_epilogue(*this, claim, index, takes, [&](Claim layer, int32_t last) {
      if (last != index) add(layer);
      if (take_quantize(layer, last)) add(layer);
    });
  }

 private:
  // The fused operators cast nothing.
  static bool takes_as_given(const GraphNode& head) {
    const auto is_single = [&](int input) {
      return input >= head.input_count() || head.input(input).dtype() == DType::kFloat32;
    };
    return head.output().dtype() == DType::kFloat32 && is_single(2) &&
           is_single(head.input_count() > 4 ? 4 : 0);
  }

  bool take_quantize(Claim& layer, int32_t last) const {
    const int32_t quantize = sole_user(last, "quantize");
    if (quantize == kNone || input(quantize, 0) != node(last).output_edge()) return false;
    const GraphNode own = node(quantize);
    if (size_of(own.output().dtype()) != 1 || own.input(1).rank() + own.input(2).rank() > 0)
      return false;
    layer.nodes.push_back(quantize);
    layer.inputs.insert(layer.inputs.end(), {input(quantize, 1), input(quantize, 2)});
    layer.attributes.push_back(named("dtype", own.integer("dtype")));
    return true;
  }
};

}  // namespace

void claim_quantized_layers(Fusion& fusion) {
  QuantizedFinder finder(fusion);
  for (int32_t index = 0; index < fusion.node_count(); ++index) finder.claim_from(index);
}

}  // namespace opdock::simd
