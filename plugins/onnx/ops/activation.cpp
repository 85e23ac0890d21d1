// Activations, and other functions of one float that take attributes or several steps.
#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

using In = const Tensor&;

template <class Function>
Step float_step(Function function) {
  return [function](NodeCall& io) {
    const Tensor& x = floats_of(io, 0);
    io.give(cast(function(widened(x)), x.dtype()));
  };
}

// The exponential sees no positive number, whose overflow would spoil the gradient. `minimum`
// would halve the gradient at 0.
Tensor elu(In x, float alpha, float width = 1) {
  const Tensor is_positive = x > 0;
  const Tensor below = where(is_positive, 0, x);
  const Tensor curve = expm1(width == 1 ? below : below / width);
  return where(is_positive, x, alpha == 1 ? curve : curve * alpha);
}

Tensor hard_sigmoid(In x, double alpha, double beta) {
  return minimum(maximum(x * alpha + beta, 0), 1);
}

Tensor softplus(In x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

// log(a + sqrt(1 + a * a)), without its cancellation near 0 or the square's overflow.
Tensor asinh(In x) {
  const Tensor side = where(x < 0, -1, scalar(1, x));
  const Tensor a = x * side;
  const Tensor scale = maximum(a, 1);
  const Tensor ratio = a / scale;
  const Tensor excess = a * ratio / (1 / scale + sqrt(square(1 / scale) + square(ratio)));
  return side * log1p(where(isinf(a), a, a + excess));
}

Tensor acosh(In x) { return log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)); }

struct Formula {
  std::string_view name;
  Tensor (*compute)(In x);
};

constexpr auto kFormulas = std::to_array<Formula>({
    {"acosh", acosh},
    {"asinh", asinh},
    {"atanh", [](In x) { return (log1p(x) - log1p(-x)) * 0.5; }},
    {"mish", [](In x) { return x * tanh(softplus(x)); }},
    {"softplus", softplus},
    {"softsign", [](In x) { return x / (abs(x) + 1); }},
});

}  // namespace

Step formula_step(NodeReader& /*node*/, const char* op) {
  return float_step(std::ranges::find(kFormulas, std::string_view(op), &Formula::name)->compute);
}

Step elu_step(NodeReader& node, const char* /*op*/) {
  return float_step([alpha = node.real("alpha").value_or(1)](In x) { return elu(x, alpha); });
}

Step selu_step(NodeReader& node, const char* /*op*/) {
  return float_step(
      [alpha = node.real("alpha").value_or(1.67326319F),
       gamma = node.real("gamma").value_or(1.05070102F)](In x) { return elu(x, alpha) * gamma; });
}

Step celu_step(NodeReader& node, const char* /*op*/) {
  return float_step(
      [alpha = node.real("alpha").value_or(1)](In x) { return elu(x, alpha, alpha); });
}

Step hard_sigmoid_step(NodeReader& node, const char* /*op*/) {
  return float_step(
      [alpha = node.real("alpha").value_or(0.2F), beta = node.real("beta").value_or(0.5F)](In x) {
        return hard_sigmoid(x, alpha, beta);
      });
}

Step hard_swish_step(NodeReader& /*node*/, const char* /*op*/) {
  return float_step([](In x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); });
}

Step swish_step(NodeReader& node, const char* /*op*/) {
  return float_step([alpha = node.real("alpha").value_or(1)](In x) {
    return x * sigmoid(alpha == 1 ? x : x * alpha);
  });
}

Step thresholded_relu_step(NodeReader& node, const char* /*op*/) {
  return float_step(
      [alpha = node.real("alpha").value_or(1)](In x) { return where(x > alpha, x, 0); });
}

Step shrink_step(NodeReader& node, const char* /*op*/) {
  return [bias = node.real("bias").value_or(0),
          bound = node.real("lambd").value_or(0.5F)](NodeCall& io) {
    const DType dtype = io.tensor(0).dtype();
    const Tensor x = cast(io.tensor(0), is_float(dtype) ? dtype : DType::kFloat64);
    io.give(cast(where(x < -bound, x + bias, where(x > bound, x - bias, 0)), dtype));
  };
}

// Before opset 13, it covers every axis from its own to the last.
Step hardmax_step(NodeReader& node, const char* /*op*/) {
  const bool single = node.opset() >= 13;
  return [single, axis = node.integer("axis").value_or(single ? -1 : 1)](NodeCall& io) {
    const Tensor& x = floats_of(io, 0);
    if (x.elements() == 0) return io.give(x);
    const int first = axis_in(axis, x);
    const Shape axes = single ? Shape{first} : axes_from(first, x);
    Shape covered(x.rank(), 1);
    for (const int64_t i : axes) covered[i] = x.extent(static_cast<int>(i));
    const Tensor places = reshape(counting(x, element_count(covered)), covered);
    io.give(cast(equal(places, argmax(x, axes, true)), x.dtype()));
  };
}

Step gelu_step(NodeReader& node, const char* op) {
  const char* approximate = node.choice("approximate", {"none", "tanh"}) == 0 ? "none" : "tanh";
  return [op, approximate](NodeCall& io) {
    floats_of(io, 0);
    Tensor x = io.take(0);
    update(x, op, {}, {{"approximate", approximate}});
    io.give(std::move(x));
  };
}

}  // namespace opdock::onnx
