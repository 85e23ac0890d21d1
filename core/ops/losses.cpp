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
  if (const double smoothing = call.real("label_smoothing"); !(smoothing >= 0 && smoothing <= 1))
    fail(OD_INVALID_ARGUMENT, "label_smoothing is ", smoothing, ", but must be from 0 to 1");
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

// Whether each logit is its label's.
Tensor is_labelled(const Tensor& logits, const Tensor& labels, int64_t axis) {
  const int64_t count = logits.extent(axis);
  return equal(along(counting(logits, count), axis, logits.rank()),
               expand_dims(checked_labels(labels, count), axis));
}

// The labels of a call, of which those that are ignored have become 0.
struct KeptLabels {
  KeptLabels(const Signature& call, const Tensor& given) : labels(cast(given, DType::kInt64)) {
    if (!call.has("ignore_index")) return;
    is_kept = not_equal(labels, call.integer("ignore_index"));
    labels = where(is_kept, labels, 0);
  }

  Tensor labels;
  Tensor is_kept;  // null if all are
};

Results decompose_cross_entropy(const Signature& signature, const Results& inputs) {
  const Tensor& logits = inputs[0];
  if (size_of(logits.dtype()) == 2) return call_widened(signature, inputs);
  const int64_t axis = signature.integer("axis");
  const double smoothing = signature.real("label_smoothing");
  const auto [labels, is_kept] = KeptLabels(signature, inputs[1]);
  if (!is_kept && smoothing == 0) {
    const Tensor surprises = -log_softmax(logits, axis);
    return {reduced(signature, sum(where(is_labelled(logits, labels, axis), surprises, 0), axis))};
  }
  // A kernel may take that.
  Tensor each = call("cross_entropy", {logits, labels}, {{"reduction", "none"}, {"axis", axis}});
  if (smoothing > 0)
    each = each * (1 - smoothing) - mean(log_softmax(logits, axis), axis) * smoothing;
  if (!is_kept) return {reduced(signature, each)};
  each = where(is_kept, each, 0);
  if (signature.string("reduction") != "mean") return {reduced(signature, each)};
  return {sum(each) / cast(sum(is_kept), each.dtype())};
}

Results decompose_cross_entropy_gradient(const Signature& call, const Results& inputs) {
  const Tensor& logits = inputs[0];
  if (size_of(logits.dtype()) == 2) return call_widened(call, inputs);
  const int64_t axis = call.integer("axis");
  const double smoothing = call.real("label_smoothing");
  const auto [labels, is_kept] = KeptLabels(call, inputs[1]);
  Tensor weights = cast(inputs[2], logits.dtype());
  weights = is_kept && call.string("reduction") == "mean"
                ? weights / cast(sum(is_kept), logits.dtype())
                : weights * share_of(call, labels.elements());
  Tensor targets = cast(is_labelled(logits, labels, axis), logits.dtype());
  if (smoothing > 0)
    targets = targets * (1 - smoothing) + smoothing / static_cast<double>(logits.extent(axis));
  Tensor gradient = softmax(logits, axis);
  gradient -= targets;
  gradient *= weights.rank() == 0 ? weights : expand_dims(weights, axis);
  return {is_kept ? where(expand_dims(is_kept, axis), gradient, 0) : gradient};
}

void derive_cross_entropy(Derivation& loss) {
  loss.set(0, call("cross_entropy_gradient",
                   {loss.saved_input(0), loss.saved_input(1), loss.upstream()}, loss.attributes()));
}

// Broadcasting both ways would let (n, 1) against (n,) pass for n * n errors.
void infer_beside_target(Inference& call) {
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

// The upstream gradient of each of the losses that have `slopes`, times those.
Tensor chained(Derivation& loss, Tensor slopes, double factor = 1) {
  slopes *= widened(loss.upstream()) * (factor * share_of(loss, slopes.elements()));
  return slopes;
}

void derive_squared_error(Derivation& loss) {
  const Tensor gradient =
      chained(loss, difference(loss, loss.saved_input(0), loss.saved_input(1)), 2);
  loss.set(1, [&] { return -gradient; });
  loss.set(0, gradient);
}

Results decompose_absolute_error(const Signature& call, const Results& inputs) {
  return {reduced(call, abs(difference(call, inputs[0], inputs[1])))};
}

// As in PyTorch, a logarithm stops at -100, so that a sure mistake has a finite loss.
Tensor bounded_log(const Tensor& x) { return maximum(log(x), -100); }

Results decompose_binary_cross_entropy(const Signature& call, const Results& inputs) {
  const Tensor x = widened(cast(inputs[0], call.output().dtype()));
  const Tensor target = cast(inputs[1], x.dtype());
  if (call.flag("logits")) return {reduced(call, maximum(x, 0) - x * target + log1p(exp(-abs(x))))};
  return {reduced(call, (target - 1) * maximum(log1p(-x), -100) - target * bounded_log(x))};
}

void derive_binary_cross_entropy(Derivation& loss) {
  const Tensor x = widened(cast(loss.saved_input(0), loss.output().dtype()));
  const Tensor target = cast(loss.saved_input(1), x.dtype());
  const bool has_logits = loss.flag("logits");
  loss.set(0, [&] {
    return chained(loss,
                   has_logits ? sigmoid(x) - target : (x - target) / maximum(x * (1 - x), 1e-12));
  });
  loss.set(1, [&] { return chained(loss, has_logits ? -x : log1p(-x) - log(x)); });
}

}  // namespace

void add_losses(Registrar& registrar) {
  const AttributeDef reduction{"reduction", OD_STRING, "mean"};
  const std::vector<AttributeDef> of_classes{
      reduction,
      {"axis", OD_INT},
      {.name = "ignore_index", .since = 2},
      {.name = "label_smoothing", .kind = OD_FLOAT, .fallback = 0.0, .since = 2}};
  const uint64_t both_inputs = saves_input(0) | saves_input(1);
  add_operator(registrar, {.name = "cross_entropy",
                           .summary = "-log(softmax(logits)) at each sample's label",
                           .min_inputs = 2,
                           .attributes = of_classes,
                           .version = 2,
                           .infer = infer_cross_entropy,
                           .decompose = decompose_cross_entropy,
                           .gradient = derive_cross_entropy,
                           .saves = {both_inputs}});
  add_operator(registrar, {.name = "cross_entropy_gradient",
                           .summary = "The gradient of cross_entropy's logits",
                           .min_inputs = 3,
                           .attributes = of_classes,
                           .version = 2,
                           .infer = infer_cross_entropy_gradient,
                           .decompose = decompose_cross_entropy_gradient});
  add_operator(registrar, {.name = "squared_error",
                           .summary = "The square of a prediction less its target",
                           .min_inputs = 2,
                           .attributes = {reduction},
                           .infer = infer_beside_target,
                           .decompose = decompose_squared_error,
                           .gradient = derive_squared_error,
                           .saves = {both_inputs}});
  add_operator(registrar, {.name = "absolute_error",
                           .summary = "The distance of a prediction from its target",
                           .min_inputs = 2,
                           .attributes = {reduction},
                           .infer = infer_beside_target,
                           .decompose = decompose_absolute_error});
  add_operator(registrar, {.name = "binary_cross_entropy",
                           .summary = "-log of the probability that a prediction gives its target",
                           .min_inputs = 2,
                           .attributes = {reduction, {"logits", OD_FLAG, false}},
                           .infer = infer_beside_target,
                           .decompose = decompose_binary_cross_entropy,
                           .gradient = derive_binary_cross_entropy,
                           .saves = {both_inputs}});
}

}  // namespace opdock::ops
