// Arithmetic on two numbers, and clip. The runtime sums the gradient of a broadcast operand.
#include "core/ops/elementwise.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/numeric.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

using enum Domain;

// As the operator computed with it.
Tensor operand(const Derivation& call, int index) {
  return cast(call.saved_input(index), call.output().dtype());
}

// Sums first, so that what is left of a rule works on the operand's size, not the result's.
Tensor summed(const Derivation& call, int index, const Tensor& gradient) {
  const Ints shape = call.input(index).shape();
  return std::ranges::equal(gradient.desc().shape(), shape) ? gradient
                                                            : sum_to_shape(gradient, shape);
}

Tensor gate(const Tensor& x, const Tensor& control) { return call("gate", {x, control}); }

void derive_add(Derivation& call) {
  call.set(0, call.upstream());
  call.set(1, call.upstream());
}

void derive_subtract(Derivation& call) {
  call.set(0, call.upstream());
  call.set(1, [&] { return -summed(call, 1, call.upstream()); });
}

void derive_multiply(Derivation& call) {
  call.set(0, [&] { return call.upstream() * call.saved_input(1); });
  call.set(1, [&] { return call.saved_input(0) * call.upstream(); });
}

void derive_divide(Derivation& call) {
  call.set(0, [&] { return call.upstream() / call.saved_input(1); });
  call.set(1, [&] {
    Tensor gradient = summed(call, 1, call.saved_output() * call.upstream());
    gradient /= call.saved_input(1);
    update(gradient, "negative");
    return gradient;
  });
}

void derive_remainder(Derivation& call) {
  call.set(0, call.upstream());
  call.set(1, [&] {
    return -summed(call, 1, floor_divide(operand(call, 0), operand(call, 1)) * call.upstream());
  });
}

// A power of 0 does not vary with its base, nor a power of zero with an exponent of 0 or more.
void derive_pow(Derivation& call) {
  const Tensor a = operand(call, 0);
  const Tensor b = operand(call, 1);
  call.set(0, [&] {
    Tensor slope = pow(a, where(equal(b, 0), 0, b - 1));
    slope *= b;
    slope *= call.upstream();
    return slope;
  });
  call.set(1, [&] {
    const Tensor is_flat = logical_and(equal(a, 0), b >= 0);
    return where(is_flat, 0, call.saved_output() * log(a)) * call.upstream();
  });
}

void derive_atan2(Derivation& call) {
  const Tensor a = operand(call, 0);
  const Tensor b = operand(call, 1);
  const Tensor squares = a * a + b * b;
  const Tensor scaled = gate(call.upstream() / squares, squares);
  call.set(0, [&] { return scaled * b; });
  call.set(1, [&] { return scaled * -a; });
}

// Equal infinities are no distance apart.
Tensor difference(const Tensor& a, const Tensor& b) { return where(equal(a, b), 0, a - b); }

Tensor compute_logaddexp(const Results& x) {
  return maximum(x[0], x[1]) + log1p(exp(-abs(difference(x[0], x[1]))));
}

void derive_logaddexp(Derivation& call) {
  const Tensor lead = difference(operand(call, 0), operand(call, 1));
  call.set(0, [&] { return sigmoid(lead) * call.upstream(); });
  call.set(1, [&] { return sigmoid(-lead) * call.upstream(); });
}

// Each side of a tie gets half.
void derive_extreme(Derivation& call) {
  const Tensor a = call.saved_input(0);
  const Tensor b = call.saved_input(1);
  const Tensor share = where(equal(a, b), call.upstream() * 0.5, call.upstream());
  const bool is_maximum = call.op() == "maximum";
  call.set(0, [&] { return where(is_maximum ? a < b : a > b, 0, share); });
  call.set(1, [&] { return where(is_maximum ? b < a : b > a, 0, share); });
}

Tensor compute_clip(const Results& x) { return minimum(maximum(x[0], x[1]), x[2]); }

// An x that is on a bound keeps the whole gradient.
void derive_clip(Derivation& call) {
  const Tensor x = operand(call, 0);
  const Tensor low = operand(call, 1);
  const Tensor high = operand(call, 2);
  call.set(0, [&] { return where(logical_and(x >= low, x <= high), call.upstream(), 0); });
  call.set(1, [&] { return where(logical_and(x < low, low <= high), call.upstream(), 0); });
  call.set(2, [&] { return where(logical_or(x > high, low > high), call.upstream(), 0); });
}

Tensor compute_prelu(const Results& x) { return where(x[0] < 0, x[0] * x[1], x[0]); }

void derive_prelu(Derivation& call) {
  const Tensor x = operand(call, 0);
  const Tensor g = call.upstream();
  call.set(0, [&] { return where(x > 0, g, g * call.saved_input(1)); });
  call.set(1, [&] { return minimum(x, 0) * g; });
}

Tensor compute_gate(const Results& x) { return where(x[1] <= 0, 0, x[0]); }

void derive_gate(Derivation& call) {
  call.set(0, [&] { return gate(call.upstream(), call.saved_input(1)); });
}

}  // namespace

void add_binary(Registrar& registrar) {
  const auto add = [&](const Function& function, void (*derive)(Derivation&),
                       std::vector<uint64_t> saves, Formula formula = nullptr) {
    OperatorDef op = define(function);
    if (formula != nullptr) set_formula(op, function, formula);
    op.gradient = derive;
    op.saves = std::move(saves);
    add_operator(registrar, op);
  };
  constexpr uint64_t kA = saves_input(0);
  constexpr uint64_t kB = saves_input(1);
  constexpr uint64_t kY = saves_output();
  add({"add", "a + b", 2, kNumbers}, derive_add, {kSavesNothing});
  add({"subtract", "a - b", 2, kNumbers}, derive_subtract, {kSavesNothing});
  add({"multiply", "a * b", 2, kNumbers}, derive_multiply, {kB, kA});
  add({"divide", "a / b, in floats", 2, kFloats}, derive_divide, {kB, kB | kY});
  add({"remainder", "What floor_divide leaves; it has the sign of b", 2, kNumbers},
      derive_remainder, {kSavesNothing, kA | kB});
  add({"pow", "a to the power of b", 2, kNumbers}, derive_pow, {kA | kB, kA | kB | kY});
  add({"atan2", "The angle of the point (b, a)", 2, kFloats}, derive_atan2, {kA | kB});
  add({"logaddexp", "log(exp(a) + exp(b)), without overflow", 2, kFloats}, derive_logaddexp,
      {kA | kB}, compute_logaddexp);
  add({"maximum", "The greater of a and b", 2, kNumbers}, derive_extreme, {kA | kB});
  add({"minimum", "The lesser of a and b", 2, kNumbers}, derive_extreme, {kA | kB});
  add({"clip", "x, but no less than low and no more than high", 3, kNumbers}, derive_clip,
      {kA | kB | saves_input(2)}, compute_clip);
  add({"prelu", "x < 0 ? x * slope : x", 2, kFloats}, derive_prelu, {kA | kB, kA}, compute_prelu);
  add({"gate", "control <= 0 ? 0 : x", 2, kFloats}, derive_gate, {kB, kSavesNothing}, compute_gate);

  OperatorDef quotient = define({"floor_divide", "a / b, rounded down", 2, kNumbers});
  quotient.flags |= OD_OP_NO_GRADIENT;
  add_operator(registrar, quotient);
}

}  // namespace opdock::ops
