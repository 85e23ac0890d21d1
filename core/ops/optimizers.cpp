// The steps of optimizers. Each takes a parameter, its moments, its gradient and a vector of
// settings, and gives the new parameter and moments.
#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/numeric.hpp"

namespace opdock::ops {
namespace {

void infer_update(Inference& call, int64_t setting_count, const char* setting_names) {
  const DescView parameter = call.input(0);
  if (!is_float(parameter.dtype())) {
    fail(OD_WRONG_TYPE, "the parameter is ", name_of(parameter.dtype()), ", but must be floats");
  }
  const int settings = call.input_count() - 1;
  if (call.input(settings).rank() != 1 || call.input(settings).extent(0) != setting_count) {
    fail(OD_INVALID_ARGUMENT, "the settings have shape ", call.input(settings).shape(),
         ", but must be a vector of ", setting_names);
  }
  call.cast_input(settings, DType::kFloat64);
  call.add_output(parameter.dtype(), parameter.shape());
  const DType wide = size_of(parameter.dtype()) == 2 ? DType::kFloat32 : parameter.dtype();
  for (int i = 1; i < settings; ++i) {
    if (!std::ranges::equal(call.input(i).shape(), parameter.shape())) {
      fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", call.input(i).shape(),
           ", but the parameter has ", parameter.shape());
    }
    const bool is_moment = i < settings - 1;
    call.cast_input(i, is_moment ? wide : parameter.dtype());
    if (is_moment) call.add_output(wide, parameter.shape());
  }
}

// What follows from the settings alone is computed in float64, and rounded once.
struct TapeEntry {
  explicit TapeEntry(const Results& inputs)
      : parameter(widened(inputs[0])),
        gradient(like_parameter(inputs[inputs.size() - 2])),
        settings(cast(inputs.back(), DType::kFloat64)) {}

  Tensor like_parameter(const Tensor& x) const { return cast(x, parameter.dtype()); }
  Tensor setting(int64_t index) const {
    return reshape(slice_axis(settings, 0, index, index + 1), Shape{});
  }
  Tensor factor(int64_t index) const { return like_parameter(setting(index)); }

  Tensor parameter;
  Tensor gradient;
  Tensor settings;
};

Results decompose_sgd(const Signature& call, const Results& inputs) {
  enum { kRate, kDecay, kMomentum, kNesterov };
  const TapeEntry step(inputs);
  Tensor direction = step.gradient + step.factor(kDecay) * step.parameter;
  Results results(call.output_count());
  if (results.size() > 1) {
    const Tensor momentum = step.factor(kMomentum);
    results[1] = momentum * step.like_parameter(inputs[1]) + direction;
    direction =
        where(not_equal(step.setting(kNesterov), 0), direction + momentum * results[1], results[1]);
  }
  results[0] = cast(step.parameter - step.factor(kRate) * direction, call.output().dtype());
  return results;
}

Results decompose_adamw(const Signature& call, const Results& inputs) {
  enum { kRate, kDecay, kBeta1, kBeta2, kEpsilon, kStep };
  const TapeEntry step(inputs);
  const auto blend = [&](int64_t beta, const Tensor& old, const Tensor& fresh) {
    return step.factor(beta) * step.like_parameter(old) +
           step.like_parameter(1 - step.setting(beta)) * fresh;
  };
  const auto bias = [&](int64_t beta) { return 1 - pow(step.setting(beta), step.setting(kStep)); };
  const Tensor mean = blend(kBeta1, inputs[1], step.gradient);
  const Tensor variance = blend(kBeta2, inputs[2], square(step.gradient));
  const Tensor spread =
      sqrt(variance) / step.like_parameter(sqrt(bias(kBeta2))) + step.factor(kEpsilon);
  const Tensor rate = step.setting(kRate);
  Tensor parameter = step.parameter * step.like_parameter(1 - rate * step.setting(kDecay));
  parameter -= step.like_parameter(rate / bias(kBeta1)) * mean / spread;
  return {cast(parameter, call.output().dtype()), mean, variance};
}

}  // namespace

void add_optimizers(Registrar& registrar) {
  const auto infer_sgd = [](Inference& call) {
    infer_update(call, 4, "lr, weight_decay, momentum and nesterov");
  };
  const auto infer_adamw = [](Inference& call) {
    infer_update(call, 6, "lr, weight_decay, beta1, beta2, eps and the step's number");
  };
  add_operator(registrar, {.name = "sgd_update",
                           .summary = "One step of gradient descent, with or without momentum",
                           .min_inputs = 3,
                           .max_inputs = 4,
                           .flags = OD_OP_NO_GRADIENT,
                           .infer = infer_sgd,
                           .decompose = decompose_sgd});
  add_operator(registrar, {.name = "adamw_update",
                           .summary = "One step of Adam with decoupled weight decay",
                           .min_inputs = 5,
                           .flags = OD_OP_NO_GRADIENT,
                           .infer = infer_adamw,
                           .decompose = decompose_adamw});
}

}  // namespace opdock::ops
