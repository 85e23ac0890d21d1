// The operators that stand for a convolution with what comes before and after it.
#include "common/conv_shape.hpp"
#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {
namespace {

void infer_layer(Inference& call) {
  const auto demand = [](bool holds) {
    if (!holds) fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe a layer");
  };
  const Roles roles(call);
  const auto& [first_operand, bias, residual, end] = roles.epilogue;
  const auto& [scale, shift, rectifies] = roles.prologue;
  demand(first_operand <= call.input_count() && (scale >= 0 || (shift < 0 && !rectifies)));
  for (int i = 0; i < first_operand; ++i) demand(call.input(i).dtype() == DType::kFloat32);
  const DescView x = call.input(roles.x);
  const DescView weight = call.input(roles.weight);
  const Shape shape = common::conv_shape(call, x, weight).value_or(Shape());
  demand(!shape.empty());
  demand(residual < 0 || std::ranges::equal(call.input(residual).shape(), shape));
  const auto is_vector_of = [&](int input, int64_t count) {
    return input < 0 || (call.input(input).elements() == count &&
                         std::ranges::count(call.input(input).shape(), count) > 0);
  };
  demand(is_vector_of(bias, weight.extent(0)) && is_vector_of(scale, x.extent(1)) &&
         is_vector_of(shift, x.extent(1)));
  epilogue_of(call, roles, shape);
  call.add_output(DType::kFloat32, shape);
}

}  // namespace

void add_fused_convolutions(Registrar& registrar) {
  for (const int residuals : {0, 1}) {
    add_operator(registrar,
                 {.name = kFusedConvolutions[residuals],
                  .summary = "A convolution with what comes before and after it",
                  .min_inputs = residuals + 2,
                  .max_inputs = residuals + 5 + static_cast<int>(Epilogue::kMostOperands),
                  .attributes = {AttributeDef::required("stride", OD_INTS),
                                 AttributeDef::required("padding", OD_INTS),
                                 AttributeDef::required("dilation", OD_INTS),
                                 {"groups", OD_INT, 1},
                                 {"bias", OD_FLAG, false},
                                 {"scale", OD_FLAG, false},
                                 {"shift", OD_FLAG, false},
                                 {"relu_input", OD_FLAG, false},
                                 {"steps", OD_INTS, Shape()}},
                  .weights = uint64_t{0b10} << residuals,
                  .infer = infer_layer});
  }
}

}  // namespace opdock::simd
