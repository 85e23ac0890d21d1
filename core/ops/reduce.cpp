#include "opdock/cpp/reduce.hpp"

#include <cmath>

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/numeric.hpp"

namespace opdock::ops {
namespace {

enum class Kind { kTotal, kMean, kExtreme, kIndex, kTruth };

DType total_dtype(DType dtype) {
  return is_float(dtype) ? dtype : is_unsigned_integer(dtype) ? DType::kUInt64 : DType::kInt64;
}

void infer_reduction(Inference& call, Kind kind) {
  const DescView x = call.input(0);
  const Shape axes = canonical_axes(call);
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = std::ranges::binary_search(axes, axis);
    if (reduced && x.extent(axis) == 0 && (kind == Kind::kExtreme || kind == Kind::kIndex)) {
      fail(OD_INVALID_ARGUMENT, "axis ", axis, " of shape ", x.shape(),
           " is empty, so it has no extreme");
    }
    if (!reduced || call.flag("keepdims")) shape.push_back(reduced ? 1 : x.extent(axis));
  }
  call.add_output(kind == Kind::kTotal   ? total_dtype(x.dtype())
                  : kind == Kind::kMean  ? unify(call, Domain::kFloats)
                  : kind == Kind::kIndex ? DType::kInt64
                  : kind == Kind::kTruth ? DType::kBool
                                         : x.dtype(),
                  shape);
}

// How many elements each result is of.
double group_size(const Signature& call) {
  double count = 1;
  for (const int64_t axis : call.ints("axes")) {
    count *= static_cast<double>(call.input(0).extent(axis));
  }
  return count;
}

Results decompose_mean(const Signature& call, const Results& inputs) {
  const Tensor total = sum(widened(inputs[0]), call.ints("axes"), call.flag("keepdims"));
  return {cast(total / group_size(call), call.output().dtype())};
}

// In two passes, since the mean of the squares less the square of the mean would cancel.
Results decompose_spread(const Signature& call, const Results& inputs) {
  const Tensor x = widened(inputs[0]);
  const Ints axes = call.ints("axes");
  Tensor spread = sum(square(x - mean(x, axes, true)), axes, call.flag("keepdims"));
  spread /= std::max(group_size(call) - call.real("correction"), 0.0);
  return {cast(call.op() == "std" ? sqrt(spread) : spread, call.output().dtype())};
}

Results decompose_truth(const Signature& call, const Results& inputs) {
  const bool needs_all = call.op() == "all";
  if (group_size(call) == 0) return {filled(call, inputs[0], needs_all ? 1 : 0)};
  const Tensor x = cast(inputs[0], DType::kBool);
  const Ints axes = call.ints("axes");
  return {needs_all ? min(x, axes, call.flag("keepdims")) : max(x, axes, call.flag("keepdims"))};
}

Results decompose_logsumexp(const Signature& call, const Results& inputs) {
  if (group_size(call) == 0) return {filled(call, inputs[0], -HUGE_VAL)};
  const Tensor x = widened(inputs[0]);
  const Ints axes = call.ints("axes");
  const Tensor largest = max(x, axes, true);
  const Tensor shift = where(isfinite(largest), largest, 0);
  const Tensor result = log(sum(exp(x - shift), axes, true)) + shift;
  return {cast(call.flag("keepdims") ? result : squeeze(result, axes), call.output().dtype())};
}

void infer_cumsum(Inference& call) {
  canonical_axis(call);
  call.add_output(total_dtype(call.input(0).dtype()), call.input(0).shape());
}

void infer_softmax(Inference& call) {
  canonical_axes(call);
  call.add_output(unify(call, Domain::kFloats), call.input(0).shape());
}

Results decompose_softmax(const Signature& call, const Results& inputs) {
  const Tensor x = widened(inputs[0]);
  Tensor weights = x - max(x, call.ints("axes"), true);
  update(weights, "exp");
  weights /= sum(weights, call.ints("axes"), true);
  return {cast(weights, call.output().dtype())};
}

Results decompose_log_softmax(const Signature& call, const Results& inputs) {
  if (call.output().elements() == 0) return {filled(call, inputs[0], 0)};
  const Tensor x = widened(inputs[0]);
  Tensor shifted = x - max(x, call.ints("axes"), true);
  shifted -= log(sum(exp(shifted), call.ints("axes"), true));
  return {cast(shifted, call.output().dtype())};
}

void infer_sum_to_shape(Inference& call) {
  const DescView x = call.input(0);
  const Ints shape = call.ints("shape");
  if (!broadcasts_to(shape, x.shape())) {
    fail(OD_INVALID_ARGUMENT, "shape ", shape, " does not broadcast to the operand's, ", x.shape());
  }
  const DType dtype = total_dtype(x.dtype());
  if (dtype == x.dtype() && std::ranges::equal(shape, x.shape())) return call.add_view(x);
  call.add_output(dtype, shape);
}

Results decompose_sum_to_shape(const Signature& call, const Results& inputs) {
  const Tensor& x = inputs[0];
  const Ints shape = call.ints("shape");
  Shape leading(x.rank() - shape.size());
  std::iota(leading.begin(), leading.end(), 0);
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = axis < std::ssize(leading) ? 1 : shape[axis - leading.size()];
    if (extent != x.extent(axis)) axes.push_back(axis);
  }
  return {squeeze(axes.empty() ? cast(x, call.output().dtype()) : sum(x, axes, true), leading)};
}

}  // namespace

void add_reductions(Registrar& registrar) {
  const auto add = [&](const char* name, const char* summary, Kind kind,
                       decltype(OperatorDef::decompose) decompose = {}) {
    OperatorDef op{.name = name,
                   .summary = summary,
                   .attributes = {{"axes", OD_INTS}, {"keepdims", OD_FLAG, false}},
                   .infer = [kind](Inference& call) { infer_reduction(call, kind); },
                   .decompose = std::move(decompose)};
    if (op.name == "var" || op.name == "std")
      op.attributes.push_back({"correction", OD_FLOAT, 0.0});
    add_operator(registrar, op);
  };
  add("sum", "The sum over some axes", Kind::kTotal);
  add("prod", "The product over some axes", Kind::kTotal);
  add("mean", "The mean over some axes", Kind::kMean, decompose_mean);
  add("var", "The variance over some axes", Kind::kMean, decompose_spread);
  add("std", "The standard deviation over some axes", Kind::kMean, decompose_spread);
  add("logsumexp", "log(sum(exp(x))) over some axes, without overflow", Kind::kMean,
      decompose_logsumexp);
  add("any", "Whether any element over some axes is not zero", Kind::kTruth, decompose_truth);
  add("all", "Whether no element over some axes is zero", Kind::kTruth, decompose_truth);
  add("max", "The greatest element over some axes", Kind::kExtreme);
  add("min", "The least element over some axes", Kind::kExtreme);
  add("argmax", "The index of the first greatest element", Kind::kIndex);
  add("argmin", "The index of the first least element", Kind::kIndex);
  add_operator(registrar, {.name = "softmax",
                           .summary = "exp(x), scaled to sum to 1 over some axes",
                           .attributes = {{"axes", OD_INTS, Shape{-1}}},
                           .infer = infer_softmax,
                           .decompose = decompose_softmax});
  add_operator(registrar, {.name = "log_softmax",
                           .summary = "The logarithm of softmax, without its underflow",
                           .attributes = {{"axes", OD_INTS, Shape{-1}}},
                           .infer = infer_softmax,
                           .decompose = decompose_log_softmax});
  add_operator(registrar, {.name = "cumsum",
                           .summary = "The running sum along an axis",
                           .attributes = {{"axis", OD_INT, 0}},
                           .infer = infer_cumsum});
  add_operator(registrar, {.name = "sum_to_shape",
                           .summary = "Undoes a broadcast by summing",
                           .attributes = {AttributeDef::required("shape", OD_INTS)},
                           .flags = OD_OP_VIEW,
                           .infer = infer_sum_to_shape,
                           .decompose = decompose_sum_to_shape});
}

}  // namespace opdock::ops
