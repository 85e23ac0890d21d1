#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {
namespace {

Desc in_blocks_of_channels(const DescView& desc) {
  return Desc::dense(desc, Layout::channel_blocked(desc.rank(), gemm_target().panels.lanes));
}

}  // namespace

Roles::Roles(const Signature& call) : is_fused(call.op().starts_with("simd.")) {
  int next = 0;
  const auto take_if = [&](bool is_there) { return is_there ? next++ : -1; };
  epilogue.residual = take_if(call.op() == "simd.conv_add");
  x = next++;
  weight = next++;
  epilogue.bias = take_if(is_fused ? call.flag("bias") : call.input_count() > next);
  if (is_fused)
    prologue = {take_if(call.flag("scale")), take_if(call.flag("shift")), call.flag("relu_input")};
  epilogue.first_operand = next;
}

Epilogue epilogue_of(const Signature& call, const Roles& roles, Ints shape) {
  return {call, roles.is_fused ? call.ints("steps") : Ints(), roles.epilogue, shape};
}

Layer::Layer(const Signature& call)
    : Roles(call),
      images(call.output().extent(0)),
      channels(call.input(x).extent(1)),
      filters(call.output().extent(1)),
      groups(call.integer("groups")),
      window(common::window_of(call, call.input(x), call.input(weight).shape().subspan(2))),
      call_(call) {}

Product Layer::product(const DescView& input, const DescView& weights, const DescView& y) const {
  Grid leading;
  leading.add(images, {.x = input.stride(0), .y = y.stride(0)});
  const bool is_transposed = call_.op() == "conv_transpose";
  return {.batch = {},
          .windows = is_transposed ? cut_spread_windows(call_, leading, input, weights, y)
                                   : cut_windows(window, leading, input, weights, y),
          .groups = groups,
          .x_channel = {input, 1},
          .w_channel = {weights, is_transposed ? 0 : 1},
          .w_filter = {weights, is_transposed ? 1 : 0},
          .y_filter = {y, 1},
          .is_transposed = is_transposed};
}

Offer Layer::offer(const Epilogue& steps, const Desc& input, const Desc& weights,
                   const Desc& y) const {
  Offer made{.flags = OD_OFFER_REAL_TIME, .outputs = {y}};
  steps.set_layouts(call_, made);
  made.inputs[x] = input;
  made.inputs[weight] = weights;
  for (const int factor : {prologue.scale, prologue.shift}) {
    if (factor >= 0) made.inputs[factor] = in_one_run(call_.input(factor));
  }
  return made;
}

bool Layer::accept_for_panels(Query& query, bool takes_groups) const {
  const int lanes = gemm_target().panels.lanes;
  if (query.output().dtype() != DType::kFloat32 || window.size() > 2) {
    query.decline("it takes float32, and 1 or 2 spatial axes");
  } else if (groups != 1 && !takes_groups) {
    query.decline("it takes one group");
  } else if (lanes < 4) {
    query.decline("it needs vector instructions");
  } else if (filters / groups < lanes || query.input(x).elements() == 0) {
    query.decline("it takes at least ", lanes,
                  " filters in a group, and an input that is not empty");
  } else {
    return true;
  }
  return false;
}

Desc in_channel_vectors(const DescView& desc) {
  return AxisOf{desc, 1}.has_vectors(gemm_target().panels.lanes) ? Desc(desc)
                                                                 : in_blocks_of_channels(desc);
}

bool has_whole_vectors(const DescView& desc) {
  const int lanes = gemm_target().panels.lanes;
  return AxisOf{desc, 1}.has_vectors(lanes) && (desc.is_blocked() || desc.extent(1) % lanes == 0);
}

Desc in_whole_vectors(const DescView& desc) {
  return has_whole_vectors(desc) ? Desc(desc) : in_blocks_of_channels(desc);
}

}  // namespace opdock::simd
