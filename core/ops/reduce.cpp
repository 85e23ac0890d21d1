#include "opdock/cpp/reduce.hpp"

#include <cmath>

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/indexing.hpp"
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

// A result or its gradient, with the reduced axes in place so that it broadcasts to the input.
Tensor kept(const Signature& call, const Tensor& reduced) {
  return call.flag("keepdims") ? reduced : expand_dims(reduced, call.ints("axes"));
}

void derive_sum(Derivation& call) {
  call.set(0, broadcast_to(kept(call, call.upstream()), call.input(0).shape()));
}

// Each factor gets the product of the others, which a division gives only apart from zeros.
void derive_prod(Derivation& call) {
  const Ints axes = call.ints("axes");
  const Tensor x = widened(call.saved_input(0));
  const Tensor is_zero = equal(x, 0);
  const Tensor factors = where(is_zero, 1, x);
  const Tensor product = prod(factors, axes, true) * kept(call, call.upstream());
  call.set(0, where(sum(is_zero, axes, true) > is_zero, 0, product / factors));
}

// All that tie share equally.
void derive_reduced_extreme(Derivation& call) {
  const Tensor chosen = attains(call.saved_input(0), kept(call, call.saved_output()));
  const Tensor share = widened(kept(call, call.upstream())) / sum(chosen, call.ints("axes"), true);
  call.set(0, where(chosen, cast(share, call.output().dtype()), 0));
}

// Of the elements that go into one result.
Size count_along(const Tensor& x, Ints axes) {
  Size count = 1;
  for (const int64_t axis : axes) count = count * x.size(static_cast<int>(axis));
  return count;
}

Results decompose_mean(const Signature& call, const Results& inputs) {
  const Tensor total = sum(widened(inputs[0]), call.ints("axes"), call.flag("keepdims"));
  const Size count = count_along(inputs[0], call.ints("axes"));
  return {cast(total / scalar_of(count, total), call.output().dtype())};
}

void derive_mean(Derivation& call) {
  const Tensor share = cast(widened(call.upstream()) / group_size(call), call.output().dtype());
  call.set(0, broadcast_to(kept(call, share), call.input(0).shape()));
}

double spread_divisor(const Signature& call) {
  return std::max(group_size(call) - call.real("correction"), 0.0);
}

// In two passes, since the mean of the squares less the square of the mean would cancel.
Results decompose_spread(const Signature& call, const Results& inputs) {
  const Tensor x = widened(inputs[0]);
  const Ints axes = call.ints("axes");
  Tensor spread = sum(square(x - mean(x, axes, true)), axes, call.flag("keepdims"));
  const Size count = count_along(x, axes);
  spread /= count.is_traced() ? maximum(scalar_of(count, x) - call.real("correction"), 0)
                              : scalar(spread_divisor(call), x);
  return {cast(call.op() == "std" ? sqrt(spread) : spread, call.output().dtype())};
}

// The deviation of equal numbers is a kink, like that of abs, and gets 0.
void derive_spread(Derivation& call) {
  const Tensor g = widened(call.upstream()) / spread_divisor(call);
  const Tensor deviation = call.op() == "std" ? call.saved_output() : Tensor();
  const Tensor x = widened(call.saved_input(0));
  Tensor gradient = x - mean(x, call.ints("axes"), true);
  gradient *= kept(call, deviation ? where(equal(deviation, 0), 0, g / deviation) : g * 2);
  call.set(0, std::move(gradient));
}

Results decompose_truth(const Signature& call, const Results& inputs) {
  const bool needs_all = call.op() == "all";
  if (count_along(inputs[0], call.ints("axes")) == 0)
    return {filled(call, inputs[0], needs_all ? 1 : 0)};
  const Tensor x = cast(inputs[0], DType::kBool);
  const Ints axes = call.ints("axes");
  return {needs_all ? min(x, axes, call.flag("keepdims")) : max(x, axes, call.flag("keepdims"))};
}

Results decompose_logsumexp(const Signature& call, const Results& inputs) {
  if (count_along(inputs[0], call.ints("axes")) == 0) return {filled(call, inputs[0], -HUGE_VAL)};
  const Tensor x = widened(inputs[0]);
  const Ints axes = call.ints("axes");
  const Tensor largest = max(x, axes, true);
  const Tensor shift = where(isfinite(largest), largest, 0);
  const Tensor result = log(sum(exp(x - shift), axes, true)) + shift;
  return {cast(call.flag("keepdims") ? result : squeeze(result, axes), call.output().dtype())};
}

// Not exp(x - y), which would magnify the rounding of a large y.
void derive_logsumexp(Derivation& call) {
  Tensor gradient = softmax(call.saved_input(0), call.ints("axes"));
  gradient *= kept(call, call.upstream());
  call.set(0, std::move(gradient));
}

void infer_cumsum(Inference& call) {
  canonical_axis(call);
  call.add_output(total_dtype(call.input(0).dtype()), call.input(0).shape());
}

void derive_cumsum(Derivation& call) {
  const int64_t axis = call.integer("axis");
  call.set(0, flip(cumsum(flip(call.upstream(), axis), axis), axis));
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

void derive_softmax(Derivation& call) {
  const Tensor y = call.saved_output();
  Tensor gradient = call.upstream() - sum(y * call.upstream(), call.ints("axes"), true);
  gradient *= y;
  call.set(0, std::move(gradient));
}

Results decompose_log_softmax(const Signature& call, const Results& inputs) {
  if (product_of(inputs[0].sizes()) == 0) return {filled(call, inputs[0], 0)};
  const Tensor x = widened(inputs[0]);
  Tensor shifted = x - max(x, call.ints("axes"), true);
  shifted -= log(sum(exp(shifted), call.ints("axes"), true));
  return {cast(shifted, call.output().dtype())};
}

void derive_log_softmax(Derivation& call) {
  Tensor gradient = exp(call.saved_output());
  gradient *= -sum(call.upstream(), call.ints("axes"), true);
  gradient += call.upstream();
  call.set(0, std::move(gradient));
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

void derive_sum_to_shape(Derivation& call) {
  call.set(0, broadcast_to(call.upstream(), call.input(0).shape()));
}

struct Reduction {
  const char* name;
  const char* summary;
  Kind kind;
  void (*derive)(Derivation&) = nullptr;  // none where the result is not floats
  uint64_t saves = kSavesNothing;
  Results (*decompose)(const Signature&, const Results&) = nullptr;
};

constexpr Reduction kReductions[] = {
    {"sum", "The sum over some axes", Kind::kTotal, derive_sum},
    {"prod", "The product over some axes", Kind::kTotal, derive_prod, kSavesInput},
    {"mean", "The mean over some axes", Kind::kMean, derive_mean, kSavesNothing, decompose_mean},
    {"var", "The variance over some axes", Kind::kMean, derive_spread, kSavesInput,
     decompose_spread},
    {"std", "The standard deviation over some axes", Kind::kMean, derive_spread,
     kSavesInput | kSavesOutput, decompose_spread},
    {"logsumexp", "log(sum(exp(x))) over some axes, without overflow", Kind::kMean,
     derive_logsumexp, kSavesInput, decompose_logsumexp},
    {"any", "Whether any element over some axes is not zero", Kind::kTruth, nullptr, kSavesNothing,
     decompose_truth},
    {"all", "Whether no element over some axes is zero", Kind::kTruth, nullptr, kSavesNothing,
     decompose_truth},
    {"max", "The greatest element over some axes", Kind::kExtreme, derive_reduced_extreme,
     kSavesInput | kSavesOutput},
    {"min", "The least element over some axes", Kind::kExtreme, derive_reduced_extreme,
     kSavesInput | kSavesOutput},
    {"argmax", "The index of the first greatest element", Kind::kIndex},
    {"argmin", "The index of the first least element", Kind::kIndex},
};

}  // namespace

void add_reductions(Registrar& registrar) {
  for (const Reduction& reduction : kReductions) {
    OperatorDef op{
        .name = reduction.name,
        .summary = reduction.summary,
        .attributes = {{"axes", OD_INTS}, {"keepdims", OD_FLAG, false}},
        .flags = OD_OP_TRACES_SIZES | (reduction.derive == nullptr ? OD_OP_NO_GRADIENT : 0),
        .infer = [&reduction](Inference& call) { infer_reduction(call, reduction.kind); },
        .decompose = reduction.decompose,
        .gradient = reduction.derive,
        .saves = {reduction.saves}};
    if (op.name == "var" || op.name == "std")
      op.attributes.push_back({"correction", OD_FLOAT, 0.0});
    add_operator(registrar, op);
  }
  add_operator(registrar, {.name = "softmax",
                           .summary = "exp(x), scaled to sum to 1 over some axes",
                           .attributes = {{"axes", OD_INTS, Shape{-1}}},
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_softmax,
                           .decompose = decompose_softmax,
                           .gradient = derive_softmax,
                           .saves = {kSavesOutput}});
  add_operator(registrar, {.name = "log_softmax",
                           .summary = "The logarithm of softmax, without its underflow",
                           .attributes = {{"axes", OD_INTS, Shape{-1}}},
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_softmax,
                           .decompose = decompose_log_softmax,
                           .gradient = derive_log_softmax,
                           .saves = {kSavesOutput}});
  add_operator(registrar, {.name = "cumsum",
                           .summary = "The running sum along an axis",
                           .attributes = {{"axis", OD_INT, 0}},
                           .infer = infer_cumsum,
                           .gradient = derive_cumsum,
                           .saves = {kSavesNothing}});
  add_operator(registrar, {.name = "sum_to_shape",
                           .summary = "Undoes a broadcast by summing",
                           .attributes = {AttributeDef::required("shape", OD_INTS)},
                           .flags = OD_OP_VIEW,
                           .infer = infer_sum_to_shape,
                           .decompose = decompose_sum_to_shape,
                           .gradient = derive_sum_to_shape,
                           .saves = {kSavesNothing}});
}

}  // namespace opdock::ops
