// Losses.
#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/indexing.hpp"
#include "opdock/cpp/numeric.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

// The shape of the result, for losses of shape `each`.
Shape reduced_shape(const Signature& call, Ints each) {
  const std::string_view reduction = call.string("reduction");
  if (reduction != "mean" && reduction != "sum" && reduction != "none") {
    fail(OD_INVALID_ARGUMENT, "reduction \"", reduction, "\" is not mean, sum or none");
  }
  return reduction == "none" ? copy_of(each) : Shape{};
}

Tensor reduced(const Signature& call, const Tensor& losses) {
  const std::string_view reduction = call.string("reduction");
  const Tensor result = reduction == "none"  ? losses
                        : reduction == "sum" ? sum(losses)
                                             : mean(losses);
  return cast(result, call.output().dtype());
}

// What one of `count` losses adds to the result.
double share_of(const Signature& call, int64_t count) {
  return call.string("reduction") == "mean" && count > 0 ? 1 / static_cast<double>(count) : 1;
}

// Checks the logits and the labels, and gives the shape of the loss.
Shape check_classes(Inference& call) {
  const DescView logits = call.input(0);
  const DescView labels = call.input(1);
  if (!is_float(logits.dtype())) {
    fail(OD_WRONG_TYPE, "the logits are ", name_of(logits.dtype()), ", but must be floats");
  }
  if (!is_integer(labels.dtype())) {
    fail(OD_WRONG_TYPE, "the labels are ", name_of(labels.dtype()),
         ", but must be integers: the index of each class");
  }
  const int64_t usual = logits.rank() > 1 ? 1 : 0;
  const int axis = resolve_axis(call.has("axis") ? call.integer("axis") : usual, logits.shape());
  call.canonicalize({"axis", axis});
  Shape samples = copy_of(logits.shape());
  samples.erase(samples.begin() + axis);
  if (!std::ranges::equal(samples, labels.shape())) {
    fail(OD_INVALID_ARGUMENT, "the labels have shape ", labels.shape(), ", but logits of shape ",
         logits.shape(), " with their classes on axis ", axis, " need ", samples);
  }
  require_choice(logits, axis, samples);
  call.cast_input(1, DType::kInt64);
  return reduced_shape(call, samples);
}

void infer_cross_entropy(Inference& call) {
  const Shape shape = check_classes(call);
  call.add_output(call.input(0).dtype(), shape);
}

void infer_cross_entropy_gradient(Inference& call) {
  const Shape shape = check_classes(call);
  if (!std::ranges::equal(shape, call.input(2).shape())) {
    fail(OD_INVALID_ARGUMENT, "the upstream gradient has shape ", call.input(2).shape(),
         ", but the loss has ", shape);
  }
  call.cast_input(2, call.input(0).dtype());
  call.add_output(call.input(0).dtype(), call.input(0).shape());
}

// The same call in float32, which a kernel may take.
Results call_widened(const Signature& signature, Results inputs) {
  inputs[0] = widened(inputs[0]);
  const std::string op(signature.op());
  return {cast(call(op.c_str(), inputs, signature.attributes()), signature.output().dtype())};
}

// Whether each logit is its label's. The lookup checks the labels; it would take a negative one as
// counting from the end, so those are moved out of its range.
Tensor is_labelled(const Tensor& logits, const Tensor& labels, int64_t axis) {
  const int64_t count = logits.extent(axis);
  const Tensor classes = counting(logits, count);
  const Tensor wide = cast(labels, DType::kInt64);
  const Tensor checked = gather(classes, where(wide < 0, wide - count, wide));
  return equal(along(classes, axis, logits.rank()), expand_dims(checked, axis));
}

Results decompose_cross_entropy(const Signature& call, const Results& inputs) {
  const Tensor& logits = inputs[0];
  if (size_of(logits.dtype()) == 2) return call_widened(call, inputs);
  const int64_t axis = call.integer("axis");
  const Tensor surprises = -log_softmax(logits, axis);
  return {reduced(call, sum(where(is_labelled(logits, inputs[1], axis), surprises, 0), axis))};
}

Results decompose_cross_entropy_gradient(const Signature& call, const Results& inputs) {
  const Tensor& logits = inputs[0];
  if (size_of(logits.dtype()) == 2) return call_widened(call, inputs);
  const int64_t axis = call.integer("axis");
  const Tensor weights = cast(inputs[2], logits.dtype()) * share_of(call, inputs[1].elements());
  Tensor gradient = softmax(logits, axis);
  gradient -= cast(is_labelled(logits, inputs[1], axis), logits.dtype());
  gradient *= weights.rank() == 0 ? weights : expand_dims(weights, axis);
  return {gradient};
}

void derive_cross_entropy(Derivation& loss) {
  loss.set(0, call("cross_entropy_gradient",
                   {loss.saved_input(0), loss.saved_input(1), loss.upstream()}, loss.attributes()));
}

// Broadcasting both ways would let (n, 1) against (n,) pass for n * n errors.
void infer_squared_error(Inference& call) {
  const Ints shape = call.input(0).shape();
  if (!broadcasts_to(call.input(1).shape(), shape)) {
    fail(OD_INVALID_ARGUMENT, "the target has shape ", call.input(1).shape(),
         ", which does not broadcast to the prediction's, ", shape);
  }
  call.add_output(unify(call, Domain::kFloats), reduced_shape(call, shape));
}

Tensor difference(const Signature& call, const Tensor& prediction, const Tensor& target) {
  const DType dtype = call.output().dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  return cast(prediction, dtype) - cast(target, dtype);
}

Results decompose_squared_error(const Signature& call, const Results& inputs) {
  return {reduced(call, square(difference(call, inputs[0], inputs[1])))};
}

void derive_squared_error(Derivation& loss) {
  Tensor gradient = difference(loss, loss.saved_input(0), loss.saved_input(1));
  gradient *= widened(loss.upstream()) * (2 * share_of(loss, gradient.elements()));
  loss.set(1, [&] { return -gradient; });
  loss.set(0, gradient);
}

}  // namespace

void add_losses(Registrar& registrar) {
  const AttributeDef reduction{"reduction", OD_STRING, "mean"};
  const AttributeDef axis{"axis", OD_INT};
  const uint64_t both_inputs = saves_input(0) | saves_input(1);
  add_operator(registrar, {.name = "cross_entropy",
                           .summary = "-log(softmax(logits)) at each sample's label",
                           .min_inputs = 2,
                           .attributes = {reduction, axis},
                           .infer = infer_cross_entropy,
                           .decompose = decompose_cross_entropy,
                           .gradient = derive_cross_entropy,
                           .saves = {both_inputs}});
  add_operator(registrar, {.name = "cross_entropy_gradient",
                           .summary = "The gradient of cross_entropy's logits",
                           .min_inputs = 3,
                           .attributes = {reduction, axis},
                           .infer = infer_cross_entropy_gradient,
                           .decompose = decompose_cross_entropy_gradient});
  add_operator(registrar, {.name = "squared_error",
                           .summary = "The square of a prediction less its target",
                           .min_inputs = 2,
                           .attributes = {reduction},
                           .infer = infer_squared_error,
                           .decompose = decompose_squared_error,
                           .gradient = derive_squared_error,
                           .saves = {both_inputs}});
}

}  // namespace opdock::ops
