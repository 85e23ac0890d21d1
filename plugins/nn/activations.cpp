// Activations, and dropout.
#include "nn/layer.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/numeric.hpp"

namespace opdock::nn {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

// Of one operator.
Block direct(const Options& options, Function function) {
  return layer(options, [f = std::move(function)](const Block&, const Tensor& x) { return f(x); });
}

// Of several.
Block composed(const Options& options, Function function) {
  return direct(options,
                [f = std::move(function)](const Tensor& x) { return narrowed(f(widened(x)), x); });
}

Tensor relu6(const Tensor& x) { return minimum(relu(x), 6); }
Tensor hard_sigmoid(const Tensor& x) { return relu6(x + 3) / 6; }
Tensor hard_swish(const Tensor& x) { return hard_sigmoid(x) * x; }
// In this form, nothing overflows. Unlike relu, maximum has the slope 1/2 at 0 that it needs.
Tensor softplus(const Tensor& x) { return log1p(exp(-abs(x))) + maximum(x, 0); }
Tensor mish(const Tensor& x) { return tanh(softplus(x)) * x; }

Block gelu(const Options& options) {
  const std::string approximate(options.choice("approximate", {"none", "tanh"}));
  return direct(options, [approximate](const Tensor& x) {
    return call("gelu", {x}, {{"approximate", approximate.c_str()}});
  });
}

Block leaky_relu(const Options& options) {
  return composed(options, [slope = options.real("negative_slope", 0.01)](const Tensor& x) {
    return prelu(x, slope);
  });
}

Block elu(const Options& options) {
  return composed(options, [alpha = options.real("alpha", 1)](const Tensor& x) {
    // At 0, minimum and maximum each give half of the gradient.
    return expm1(minimum(x, 0)) * alpha + maximum(x, 0);
  });
}

Block parametric_relu(const Options& options) {
  const Parameter weight("weight", {options.size("num_parameters", 1)}, options.dtype(),
                         Initializer::constant(options.real("init", 0.25)));
  const auto forward = [](const Block& self, const Tensor& x) {
    const Tensor slopes = self.parameter("weight");
    return prelu(x, slopes.elements() == 1 ? reshape(slopes, {}) : per_channel(slopes, x));
  };
  return layer(options, forward, {weight});
}

Block softmax_layer(const Options& options, const char* op) {
  return direct(options, [op, axes = Shape{options.integer("dim", -1)}](const Tensor& x) {
    return call(op, {x}, {{"axes", axes}});
  });
}

Block dropout(const Options& options) {
  return direct(options,
                [p = options.real("p", 0.5, 0, 1)](const Tensor& x) { return dropped_out(x, p); });
}

}  // namespace

Tensor dropped_out(const Tensor& x, double p) {
  if (p == 0 || !ContextScope::current().training()) return x;
  // 16-bit random numbers would be too coarse for p.
  const Tensor wide = widened(x);
  const Tensor factors = where(random_like(wide) < p, 0, scalar(p < 1 ? 1 / (1 - p) : 0, wide));
  return narrowed(wide * factors, x);
}

void add_activations(Registrar& registrar) {
  const auto add = [&](const char* name, Block (*make)(const Options&, Function),
                       Tensor (*function)(const Tensor&)) {
    add_type(registrar, name, {}, [=](const Options& options) { return make(options, function); });
  };
  add("ReLU", direct, relu);
  add("ReLU6", direct, relu6);
  add("Sigmoid", direct, sigmoid);
  add("Tanh", direct, tanh);
  add("SiLU", direct, silu);
  add("Hardsigmoid", composed, hard_sigmoid);
  add("Hardswish", composed, hard_swish);
  add("Softplus", composed, softplus);
  add("Mish", composed, mish);
  add_type(registrar, "GELU", {"approximate"}, gelu);
  add_type(registrar, "LeakyReLU", {"negative_slope"}, leaky_relu);
  add_type(registrar, "ELU", {"alpha"}, elu);
  add_type(registrar, "PReLU", {"num_parameters", "init", "dtype"}, parametric_relu);
  add_type(registrar, "Softmax", {"dim"},
           [](const Options& options) { return softmax_layer(options, "softmax"); });
  add_type(registrar, "LogSoftmax", {"dim"},
           [](const Options& options) { return softmax_layer(options, "log_softmax"); });
  add_type(registrar, "Dropout", {"p"}, dropout);
}

}  // namespace opdock::nn
