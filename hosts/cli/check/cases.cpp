#include "cli/check/cases.hpp"

#include "cli/check/calls/families.hpp"

namespace opdock::cli::checker {
namespace {

using DTypes = Cases::DTypes;
using Accuracy = Cases::Accuracy;
using Specials = Cases::Specials;

Cases guesses(const Value& op, std::vector<Value> attributes) {
  for (const Value& attribute : op["attributes"].items()) {
    if (!attribute["required"].flag() ||
        std::ranges::count(attributes, attribute["name"].string(), &Value::key) > 0) {
      continue;
    }
    const std::string& kind = attribute["kind"].string();
    attributes.push_back(named(attribute["name"].string(), kind == "float"  ? Value(0.75)
                                                           : kind == "ints" ? Value(Shape{1})
                                                                            : Value(1)));
  }
  const size_t arity = op["min_inputs"].integer();
  Cases cases{DTypes::kAll, Accuracy::kSum, Specials::kFew, elementwise(arity, attributes)};
  // Only here, since a standard operator with an empty result reaches no kernel.
  cases.calls.push_back({"empty", std::vector<Input>(arity, {{2, 0, 3}}), attributes});
  // A square fits products, and a row after it fits scales and biases.
  cases.calls.push_back({"square", std::vector<Input>(arity, {{19, 19}}), attributes});
  if (arity > 1) {
    cases.calls.push_back({"with_rows", std::vector<Input>(arity, {{19}}), attributes});
    cases.calls.back().inputs[0].shape = {7, 19};
  }
  for (Call& each : cases.calls) each.terms = 256;
  return cases;
}

}  // namespace

bool Cases::takes(DType dtype) const {
  if (dtypes == DTypes::kFloat32) return dtype == DType::kFloat32;
  if (dtypes == DTypes::kFloats) return is_float(dtype);
  if (dtypes == DTypes::kIntegers) return is_integer(dtype);
  return dtypes == DTypes::kAll || (dtype == DType::kBool) == (dtypes == DTypes::kBool);
}

Cases cases_for(const Value& op, std::vector<Value> attributes) {
  const std::string& name = op["name"].string();
  if (name.find('.') != std::string::npos) return guesses(op, std::move(attributes));
  const auto is = [&](std::string_view names) {
    return text(' ', names, ' ').find(text(' ', name, ' ')) != std::string::npos;
  };
  const auto exact = [](DTypes dtypes, Calls calls) {
    return Cases{dtypes, Accuracy::kExact, Specials::kMany, std::move(calls)};
  };
  const auto rounded = [](DTypes dtypes, Calls calls, Range range = {}) {
    return Cases{dtypes, Accuracy::kRelative, Specials::kMany, std::move(calls), range};
  };
  using enum Cases::DTypes;
  using enum Cases::Accuracy;
  using enum Cases::Specials;

  if (is("negative abs sign relu floor ceil round")) return exact(kNumbers, elementwise(1));
  if (is("exp tanh sigmoid silu erf sin cos expm1"))
    return rounded(kFloats, elementwise(1), {-5, 5});
  if (is("sqrt log log1p log2 log10")) return rounded(kFloats, elementwise(1), {0.01, 9});
  if (is("isnan random_like")) return exact(kFloats, elementwise(1));
  if (is("add subtract multiply floor_divide remainder pow")) {
    return rounded(kNumbers, elementwise(2));
  }
  if (is("divide prelu gate atan2")) return rounded(kFloats, elementwise(2));
  if (is("maximum minimum")) return exact(kNumbers, elementwise(2));
  if (is("equal not_equal less less_equal greater greater_equal")) {
    return exact(kAll, elementwise(2));
  }
  if (is("logical_not")) return exact(kBool, elementwise(1));
  if (is("logical_and logical_or logical_xor")) return exact(kBool, elementwise(2));
  if (is("bitwise_invert")) return exact(kIntegers, elementwise(1));
  if (is("bitwise_and bitwise_or bitwise_xor")) return exact(kIntegers, elementwise(2));
  if (is("bitwise_left_shift bitwise_right_shift")) return exact(kIntegers, shifts());
  if (is("where")) return exact(kAll, selections());
  if (is("cast")) return exact(kAll, casts());
  if (is("copy")) return exact(kAll, copies());
  if (is("slice slice_update")) return exact(kAll, slices(is("slice_update")));
  if (is("concat stack")) return exact(kAll, joins(is("stack")));
  if (is("gather")) return exact(kAll, gathers());
  if (is("scatter")) return exact(kAll, scatters());
  if (is("nonzero")) return {kBool, kExact, kMany, masks(), {}, false};
  if (is("argsort")) return exact(kAll, lines({named("descending", true)}));
  if (is("cumsum")) return {kAll, kSum, kFew, lines()};
  if (is("topk")) return exact(kAll, rankings());
  if (is("non_max_suppression")) return {kFloats, kExact, kFew, suppressions(), {0, 1}, false};
  if (is("arange")) return rounded(kNumbers, ranges(), {0, 1});
  if (is("integers"))
    return {kAll, kExact, kMany, {{"list", {}, {ints("values", {3, -1, INT64_MAX})}}}, {}, false};
  if (is("attention")) return {kFloats, kSum, kFew, attentions()};
  if (is("pad")) return exact(kAll, pads());
  if (is("sum mean")) return {is("sum") ? kAll : kFloats, kSum, kFew, reductions(name)};
  if (is("prod")) return {kAll, kRelative, kFew, reductions(name), {-1.02, -0.98}};
  if (is("max min argmax argmin")) return {kAll, kExact, kFew, reductions(name)};
  if (is("softmax")) return {kFloats, kRelative, kFew, reductions(name)};
  if (is("gelu")) return {kFloats, kSum, kFew, gelus(), {-5, 5}};
  if (is("layer_norm")) return {kFloats, kSum, kFew, layer_norms()};
  if (is("resize")) return {kFloats, kSum, kFew, resizes()};
  if (is("matmul")) return {kNumbers, kSum, kFew, products()};
  if (is("conv conv_transpose")) return {kFloats, kSum, kFew, convolutions(!is("conv"))};
  if (is("quantize")) return {kFloat32, kExact, kMany, quantizings()};
  if (is("dequantize")) return rounded(kFloat32, dequantizings());
  if (is("quantized_matmul")) return {kFloat32, kSum, kFew, quantized_products()};
  if (is("quantized_conv")) return {kFloat32, kSum, kFew, quantized_convolutions()};
  if (is("lstm gru rnn")) return {kFloats, kSum, kFew, recurrences(name)};
  if (is("rfft irfft")) return {kFloats, kSum, kFew, transforms(is("irfft"))};
  if (is("max_pool")) return {kFloats, kExact, kFew, pools(false)};
  if (is("avg_pool")) return {kFloats, kSum, kFew, pools(true)};
  if (is("cross_entropy cross_entropy_gradient")) {
    return {kFloats, kSum, kFew, cross_entropies(!is("cross_entropy"))};
  }
  if (is("sgd_update")) return {kFloats, kSum, kFew, updates({1, 0}, 4)};
  if (is("adamw_update")) return {kFloats, kSum, kFew, updates({2}, 6)};
  if (is("conv_weight_gradient")) return {kFloats, kSum, kFew, weight_gradients()};
  if (is("max_pool_gradient")) return {kFloats, kSum, kFew, pool_gradients(false)};
  if (is("avg_pool_gradient")) return {kFloats, kSum, kFew, pool_gradients(true)};
  if (is("batch_norm batch_norm_gradient")) return {kFloats, kSum, kFew, norms(!is("batch_norm"))};
  return {};
}

}  // namespace opdock::cli::checker
