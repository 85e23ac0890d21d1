#include "simd/ops/conv/fused.hpp"

#include "common/conv_shape.hpp"
#include "simd/ops/conv/layer.hpp"
#include "simd/ops/conv/winograd_weights.hpp"
#include "simd/ops/conv/direct.hpp"

namespace opdock::simd {
namespace {

void infer_layer(Inference& call) {
  const auto demand = [](bool holds) {
    if (!holds) fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe a layer");
  };
  const layers::Roles roles(call);
  // Otherwise a role may name an input that the call lacks.
  demand(roles.end > roles.weight && roles.end - roles.weight <= 4);
  for (int i = 0; i < call.input_count(); ++i) demand(call.input(i).dtype() == DType::kFloat32);
  const DescView x = call.input(roles.x);
  const DescView weight = call.input(roles.weight);
  const Shape shape = common::conv_shape(call, x, weight).value_or(Shape());
  demand(!shape.empty());
  demand(roles.residual < 0 || std::ranges::equal(call.input(roles.residual).shape(), shape));
  demand(roles.bias < 0 || call.input(roles.bias).elements() == weight.extent(0));
  demand(roles.scale < 0 || (call.input(roles.scale).elements() == x.extent(1) &&
                             call.input(roles.scale + 1).elements() == x.extent(1)));
  const int64_t slopes = roles.slope >= 0 ? call.input(roles.slope).elements() : 1;
  demand((slopes == 1 || slopes == weight.extent(0)) && (roles.slope < 0 || !roles.rectifies));
  call.add_output(DType::kFloat32, shape);
}

}  // namespace

void add_layers(Registrar& registrar) {
  layers::add_panel_conv(registrar, "conv");
  layers::add_slab_conv(registrar, "conv");
  layers::add_weight_gradient(registrar);
  layers::add_winograd_packing(registrar);
  for (const int residuals : {0, 1}) {
    const char* name = residuals == 0 ? "simd.conv" : "simd.conv_add";
    add_operator(registrar, {.name = name,
                             .summary = "A convolution with what comes before and after it",
                             .min_inputs = residuals + 2,
                             .max_inputs = residuals + 6,
                             .attributes = {AttributeDef::required("stride", OD_INTS),
                                            AttributeDef::required("padding", OD_INTS),
                                            AttributeDef::required("dilation", OD_INTS),
                                            {"groups", OD_INT, 1},
                                            {"relu", OD_FLAG, false},
                                            {"prelu", OD_FLAG, false}},
                             .weights = uint64_t{0b111110} << residuals,
                             .infer = infer_layer});
    registrar.add_kernel<linear::DirectConv>(name, "direct");
    layers::add_panel_conv(registrar, name);
    layers::add_slab_conv(registrar, name);
    // It rounds otherwise than conv, so only plans get it.
    layers::add_winograd(registrar, name);
  }
  add_fuser(registrar, "layers", layers::claim_layers);
}

}  // namespace opdock::simd
