// Finds quantized products and convolutions, with their epilogues and a quantize after those, and
// the work on bytes between them.
#include "simd/fusion/epilogues.hpp"
#include "simd/fusion/fusers.hpp"
#include "simd/ops/quantized/product.hpp"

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
                          named("block", head.integer("block"))};
    }
    claim.attributes.push_back(named("compute", std::string(head.string("compute"))));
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

  // The nodes that lead to a quantize from one or two dequantize.
  void claim_bytes_to(int32_t quantize) {
    if (node(quantize).op() != "quantize" || fusion().edge(input(quantize, 0)).producer == kNone)
      return;
    const int32_t last = fusion().edge(input(quantize, 0)).producer;
    std::vector<int32_t> steps;
    std::vector<int32_t> sources;
    const bool pools = is(last, "max_pool") && node(last).input(0).elements() > 0 &&
                       std::ranges::max(node(last).ints("dilation")) == 1;
    if (!collect(pools ? input(last, 0) : input(quantize, 0), steps, sources)) return;
    if (pools && !steps.empty()) return;
    std::ranges::sort(steps);
    Claim claim{steps, pools ? "simd.byte_max_pool" : "simd.byte_steps"};
    std::vector<int32_t> values;
    for (const int32_t source : sources) {
      claim.nodes.push_back(source);
      std::ranges::copy(node(source).input_edges(), std::back_inserter(claim.inputs));
      values.push_back(node(source).output_edge());
    }
    if (pools) {
      claim.nodes.push_back(last);
      for (const char* name : {"window", "stride", "padding", "dilation"})
        claim.attributes.push_back(named(name, node(last).ints(name)));
      claim.attributes.push_back(named("ceil_mode", node(last).flag("ceil_mode")));
    } else {
      claim.attributes.push_back(named("steps", steps_of(fusion(), steps, values)));
    }
    std::ranges::sort(claim.nodes);
    if (take_quantize(claim, last)) add(claim);
  }

 private:
  // Walks back from `edge`, through steps of one shape. False unless every way ends at bytes.
  bool collect(int32_t edge, std::vector<int32_t>& steps, std::vector<int32_t>& sources) const {
    const int32_t index = fusion().edge(edge).producer;
    if (index == kNone) return false;
    if (std::ranges::count(steps, index) + std::ranges::count(sources, index) > 0) return true;
    const GraphNode own = node(index);
    if (own.op() == "dequantize") {
      sources.push_back(index);
      return sources.size() <= 2 && is_byte(own.input(0).dtype()) && own.integer("bits") == 8 &&
             own.integer("block") == 0 && own.input(1).rank() + own.input(2).rank() == 0;
    }
    if (find_step(own.op()) == nullptr || !is(index, own.op()) || steps.size() == kMostByteSteps)
      return false;
    steps.push_back(index);
    for (int i = 0; i < own.input_count(); ++i) {
      if (!std::ranges::equal(own.input(i).shape(), own.output().shape()) ||
          !collect(input(index, i), steps, sources)) {
        return false;
      }
    }
    return true;
  }

  // The fused operators cast nothing.
  static bool takes_as_given(const GraphNode& head) {
    const auto is_single = [&](int input) {
      return input >= head.input_count() || head.input(input).dtype() == DType::kFloat32;
    };
    return head.output().dtype() == DType::kFloat32 && is_single(2) &&
           is_single(head.input_count() > 4 ? 4 : 0);
  }

  bool take_quantize(Claim& layer, int32_t last) const {
    const int32_t quantize = sole_user(last);  // whose zero point may be a byte
    if (quantize == kNone || input(quantize, 0) != node(last).output_edge()) return false;
    const GraphNode own = node(quantize);
    if (own.op() != "quantize" || own.input(0).dtype() != DType::kFloat32) return false;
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
  for (int32_t index = 0; index < fusion.node_count(); ++index) {
    finder.claim_from(index);
    finder.claim_bytes_to(index);
  }
}

}  // namespace opdock::simd
