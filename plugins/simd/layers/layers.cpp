#include "simd/layers/layers.hpp"

#include "simd/layers/layer.hpp"
#include "simd/layers/winograd_weights.hpp"
#include "simd/linear/conv.hpp"

namespace opdock::simd {
namespace {

// The attributes are as conv's shape rule leaves them.
void infer_layer(Inference& call) {
  const layers::Roles roles(call);
  const DescView x = call.input(roles.x);
  const DescView weight = call.input(roles.weight);
  const Ints stride = call.ints("stride");
  const Ints dilation = call.ints("dilation");
  const Ints padding = call.ints("padding");
  const auto demand = [](bool holds) {
    if (!holds) fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe a layer");
  };
  const auto within = [](Ints values, size_t count, int64_t least) {
    return values.size() == count && std::ranges::min(values) >= least &&
           std::ranges::max(values) <= INT32_MAX;
  };
  for (int i = 0; i < call.input_count(); ++i) demand(call.input(i).dtype() == DType::kFloat32);
  demand(x.rank() >= 3 && x.rank() <= 5 && weight.rank() == x.rank());
  const int64_t groups = call.integer("groups");
  demand(groups > 0 && weight.extent(0) % groups == 0 &&
         checked_product(weight.extent(1), groups) == x.extent(1));
  const size_t spatial = x.rank() - 2;
  demand(within(stride, spatial, 1) && within(dilation, spatial, 1) &&
         within(padding, 2 * spatial, 0) && within(weight.shape().subspan(2), spatial, 1));
  Shape shape{x.extent(0), weight.extent(0)};
  for (size_t i = 0; i < spatial; ++i) {
    const int64_t slack = x.shape()[i + 2] + padding[i] + padding[spatial + i] -
                          (weight.shape()[i + 2] - 1) * dilation[i] - 1;
    demand(slack >= 0);
    shape.push_back(slack / stride[i] + 1);
  }
  demand(roles.residual < 0 || std::ranges::equal(call.input(roles.residual).shape(), shape));
  demand(roles.bias < 0 || call.input(roles.bias).elements() == weight.extent(0));
  demand(roles.scale < 0 || (call.input(roles.scale).elements() == x.extent(1) &&
                             call.input(roles.scale + 1).elements() == x.extent(1)));
  demand(roles.end > roles.weight && roles.end - roles.weight <= 4);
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
    // It rounds otherwise than conv, and spreads a NaN over its patch, so only plans get it.
    layers::add_winograd(registrar, name);
  }
  add_fuser(registrar, "layers", layers::claim_layers);
}

}  // namespace opdock::simd
