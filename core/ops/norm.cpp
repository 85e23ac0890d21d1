// Vector norms; layer normalization; and batch normalization by the batch's own statistics, with
// its gradient.
#include <cmath>

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

void check_epsilon(const Signature& call) {
  if (!(call.real("epsilon") >= 0)) {
    fail(OD_INVALID_ARGUMENT, "epsilon is ", call.real("epsilon"), ", but must be 0 or more");
  }
}

void infer_vector_norm(Inference& call) {
  if (std::isnan(call.real("order"))) fail(OD_INVALID_ARGUMENT, "the order is NaN");
  call.reuse("mean", {0});
}

Tensor vector_norm(const Signature& signature, const Tensor& x) {
  const double order = signature.real("order");
  const auto over = [&](const char* op, const Tensor& terms) {
    return call(op, {terms},
                {{"axes", signature.ints("axes")}, {"keepdims", signature.flag("keepdims")}});
  };
  if (std::isinf(order)) return over(order > 0 ? "max" : "min", abs(x));
  if (order == 0) return over("sum", cast(not_equal(x, 0), x.dtype()));
  if (order == 1) return over("sum", abs(x));
  const Tensor total = over("sum", order == 2 ? x * x : pow(abs(x), order));
  // The root of 0 has no slope, and the gradient there is 0.
  const Tensor is_zero = equal(total, 0);
  const Tensor positive = where(is_zero, 1, total);
  return where(is_zero, order > 0 ? 0 : HUGE_VAL,
               order == 2 ? sqrt(positive) : pow(positive, 1 / order));
}

Results decompose_vector_norm(const Signature& call, const Results& inputs) {
  return {cast(vector_norm(call, widened(inputs[0])), call.output().dtype())};
}

void infer_layer_norm(Inference& call) {
  const Ints shape = call.input(0).shape();
  canonical_axes(call);
  check_epsilon(call);
  for (int i = 1; i < call.input_count(); ++i) {
    if (!broadcasts_to(call.input(i).shape(), shape)) {
      fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", call.input(i).shape(),
           ", which does not broadcast to ", shape, " of operand 0");
    }
  }
  call.add_output(unify(call, Domain::kFloats), shape);
}

// The variance is taken of the centered input, since E[x^2] - E[x]^2 cancels badly. Centering
// twice removes what rounding the mean has left, which shows where it is large beside the
// deviation.
Results decompose_layer_norm(const Signature& call, const Results& inputs) {
  const Ints axes = call.ints("axes");
  Tensor y = widened(inputs[0]);
  y -= mean(y, axes, true);
  y -= mean(y, axes, true);
  y *= 1 / sqrt(mean(y * y, axes, true) + call.real("epsilon"));
  if (inputs.size() > 1) y *= cast(inputs[1], y.dtype());
  if (inputs.size() > 2) y += cast(inputs[2], y.dtype());
  return {cast(y, call.output().dtype())};
}

// The operands before `vectors` have one shape, and the rest a value for each of its channels. So
// do the results, of which the last two are at least float32.
void infer_norm(Inference& call, int vectors) {
  const DescView x = call.input(0);
  if (x.rank() < 2) {
    fail(OD_INVALID_ARGUMENT, "operand 0 has shape ", x.shape(),
         ", but must have a batch axis and a channel axis");
  }
  const Ints channels = x.shape().subspan(1, 1);
  for (int i = 1; i < call.input_count(); ++i) {
    const Ints expected = i < vectors ? x.shape() : channels;
    if (!std::ranges::equal(call.input(i).shape(), expected)) {
      fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", call.input(i).shape(),
           ", but must have ", expected, ", since operand 0 has ", x.shape());
    }
  }
  check_epsilon(call);
  const DType dtype = unify(call, Domain::kFloats);
  call.add_output(dtype, x.shape());
  const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
  call.add_output(wide, channels);
  call.add_output(wide, channels);
}

Shape all_but_channels(const Tensor& x) {
  Shape axes = first_axes(x.rank());
  axes.erase(axes.begin() + 1);
  return axes;
}

Tensor per_channel(const Tensor& values, const Tensor& x) { return along(values, 1, x.rank()); }

int64_t values_per_channel(const Tensor& x) {
  return x.elements() / std::max<int64_t>(x.extent(1), 1);
}

Results decompose_norm(const Signature& call, const Results& inputs) {
  const Tensor x = cast(inputs[0], call.output(1).dtype());
  const Tensor average = mean(x, all_but_channels(x));
  Tensor y = x - per_channel(average, x);
  y -= mean(y, all_but_channels(x), true);  // twice, as in layer_norm
  const Tensor variance = mean(y * y, all_but_channels(x));
  y *= per_channel(inputs[1] / sqrt(variance + call.real("epsilon")), x);
  y += per_channel(inputs[2], x);
  return {cast(y, call.output().dtype()), average, variance};
}

struct Standardized {
  Standardized(const Tensor& x, const Tensor& average, const Tensor& variance, double epsilon)
      : scale(1 / sqrt(variance + epsilon)), values(x - per_channel(average, x)) {
    values *= per_channel(scale, x);
  }

  Tensor scale;
  Tensor values;
};

Results decompose_gradient(const Signature& call, const Results& inputs) {
  const DType wide = call.output(1).dtype();
  const Tensor dy = cast(inputs[1], wide);
  Standardized x(cast(inputs[0], wide), inputs[3], cast(inputs[4], wide), call.real("epsilon"));
  const Tensor dweight = sum(dy * x.values, all_but_channels(dy));
  const Tensor dbias = sum(dy, all_but_channels(dy));
  const int64_t count = values_per_channel(dy);
  Tensor dx = std::move(x.values);
  dx *= per_channel(dweight / -count, dy);
  dx += dy;
  dx -= per_channel(dbias / count, dy);
  dx *= per_channel(inputs[2] * x.scale, dy);
  return {cast(dx, call.output().dtype()), dweight, dbias};
}

void derive_norm(Derivation& call) {
  const double epsilon = call.real("epsilon");
  const Tensor dy = call.upstream();
  if (!call.wants(0)) {
    if (!dy) return;
    call.set(1, [&] {
      const Standardized x(call.saved_input(0), call.saved_output(1), call.saved_output(2),
                           epsilon);
      return sum(dy * x.values, all_but_channels(dy));
    });
    return call.set(2, [&] { return sum(dy, all_but_channels(dy)); });
  }

  const Tensor x = call.saved_input(0);
  const Tensor average = call.saved_output(1);
  Tensor dx;
  if (dy) {
    Results gradients = call_many("batch_norm_gradient", 3,
                                  {x, dy, call.saved_input(1), average, call.saved_output(2)},
                                  {{"epsilon", epsilon}});
    dx = std::move(gradients[0]);
    call.set(1, gradients[1]);
    call.set(2, gradients[2]);
  }
  const auto add = [&](const Tensor& term) { dx = dx ? dx + term : term; };
  if (const Tensor dmean = call.upstream(1)) {
    add(broadcast_to(per_channel(dmean / values_per_channel(x), x), x.shape()));
  }
  if (const Tensor dvariance = call.upstream(2)) {
    add((x - per_channel(average, x)) * per_channel(2 * dvariance / values_per_channel(x), x));
  }
  call.set(0, dx);
}

}  // namespace

void add_norms(Registrar& registrar) {
  add_operator(
      registrar,
      {.name = "norm",
       .summary = "The length of the elements over some axes, as one vector",
       .attributes = {{"axes", OD_INTS}, {"keepdims", OD_FLAG, false}, {"order", OD_FLOAT, 2.0}},
       .flags = OD_OP_TRACES_SIZES,
       .infer = infer_vector_norm,
       .decompose = decompose_vector_norm});
  const AttributeDef epsilon{"epsilon", OD_FLOAT, 1e-5};
  add_operator(registrar, {.name = "layer_norm",
                           .summary = "Standardizes over some axes, then scales and shifts",
                           .max_inputs = 3,
                           .attributes = {{"axes", OD_INTS, Shape{-1}}, epsilon},
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_layer_norm,
                           .decompose = decompose_layer_norm});
  const uint64_t moments = saves_input(0) | saves_output(1) | saves_output(2);
  add_operator(registrar, {.name = "batch_norm",
                           .summary = "Standardizes each channel; also gives its mean and variance",
                           .min_inputs = 3,
                           .attributes = {epsilon},
                           .infer = [](Inference& call) { infer_norm(call, 1); },
                           .decompose = decompose_norm,
                           .gradient = derive_norm,
                           .saves = {moments | saves_input(1), moments, kSavesNothing}});
  add_operator(registrar, {.name = "batch_norm_gradient",
                           .summary = "The gradients of batch_norm's input, weight and bias",
                           .min_inputs = 5,
                           .attributes = {epsilon},
                           .infer = [](Inference& call) { infer_norm(call, 2); },
                           .decompose = decompose_gradient});
}

}  // namespace opdock::ops
