#include "opdock/cpp/reduce.hpp"

#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

enum class Kind { kTotal, kMean, kExtreme, kIndex };

DType total_dtype(DType dtype) {
  return is_float(dtype) ? dtype : is_unsigned_integer(dtype) ? DType::kUInt64 : DType::kInt64;
}

Shape canonical_axes(Inference& call) {
  const DescView x = call.input(0);
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (call.has("axes")) axes = resolve_axes(call.ints("axes"), x.rank(), x.shape());
  std::ranges::sort(axes);
  call.canonicalize({"axes", axes});
  return axes;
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
                                         : x.dtype(),
                  shape);
}

// So that a decomposition rounds a 16-bit result once.
Tensor widened(const Tensor& x) {
  return cast(x, x.dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32);
}

Results decompose_mean(const Signature& call, const Results& inputs) {
  double count = 1;
  for (const int64_t axis : call.ints("axes")) count *= static_cast<double>(inputs[0].extent(axis));
  const Tensor total = sum(widened(inputs[0]), call.ints("axes"), call.flag("keepdims"));
  return {cast(total / count, call.output().dtype())};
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
  const auto add = [&](const char* name, const char* summary, Kind kind) {
    OperatorDef op{.name = name,
                   .summary = summary,
                   .attributes = {{"axes", OD_INTS}, {"keepdims", OD_FLAG, false}},
                   .infer = [kind](Inference& call) { infer_reduction(call, kind); }};
    if (kind == Kind::kMean) op.decompose = decompose_mean;
    add_operator(registrar, op);
  };
  add("sum", "The sum over some axes", Kind::kTotal);
  add("prod", "The product over some axes", Kind::kTotal);
  add("mean", "The mean over some axes", Kind::kMean);
  add("max", "The greatest element over some axes", Kind::kExtreme);
  add("min", "The least element over some axes", Kind::kExtreme);
  add("argmax", "The index of the first greatest element", Kind::kIndex);
  add("argmin", "The index of the first least element", Kind::kIndex);
  add_operator(registrar, {.name = "softmax",
                           .summary = "exp(x), scaled to sum to 1 over some axes",
                           .attributes = {{"axes", OD_INTS, Shape{-1}}},
                           .infer = infer_softmax,
                           .decompose = decompose_softmax});
  add_operator(registrar, {.name = "sum_to_shape",
                           .summary = "Undoes a broadcast by summing",
                           .attributes = {AttributeDef::required("shape", OD_INTS)},
                           .flags = OD_OP_VIEW,
                           .infer = infer_sum_to_shape,
                           .decompose = decompose_sum_to_shape});
}

}  // namespace opdock::ops
