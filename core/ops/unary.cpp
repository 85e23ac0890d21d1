// Functions of one number.
#include <cmath>
#include <numbers>

#include "core/ops/elementwise.hpp"
#include "core/ops/parts.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/numeric.hpp"

namespace opdock::ops {
namespace {

using enum Domain;
using In = const Tensor&;

// A gradient rule, from the upstream gradient and one saved operand: x or the result y. That one
// comes first in a product, which then takes its layout.
struct Slope {
  uint64_t saves = kSavesNothing;
  Tensor (*chain)(In saved, In g) = nullptr;
};

constexpr Slope kFlat{};  // the function is a staircase

struct Unary {
  const char* name;
  const char* summary;
  Domain domain;
  Slope slope;
  Formula formula = nullptr;
};

// These write over their first operand, a temporary.
template <class Factor>
Tensor times(Tensor a, const Factor& b) {
  a *= b;
  return a;
}
Tensor plus_one(Tensor a) {
  a += 1;
  return a;
}

// sqrt(1 - x * x), without its cancellation near 1.
Tensor other_leg(In x) { return sqrt((1 - x) * (1 + x)); }

// exp(|x|) / 2, which is finite for somewhat longer than exp(|x|).
Tensor half_exp(In x) {
  const Tensor root = exp(abs(x) * 0.5);
  return root * 0.5 * root;
}

Tensor compute_sinh(const Results& x) {
  return sign(x[0]) * half_exp(x[0]) * -expm1(-2 * abs(x[0]));
}

Tensor compute_cosh(const Results& x) {
  const Tensor half = half_exp(x[0]);
  return half + 0.25 / half;
}

Tensor chain_silu(In x, In g) {
  const Tensor share = sigmoid(x);
  return times(times(plus_one(times(1 - share, x)), share), g);
}

Tensor chain_erf(In x, In g) {
  Tensor bell = times(-x, x);
  update(bell, "exp");
  return times(times(std::move(bell), 2 * std::numbers::inv_sqrtpi), g);
}

// clang-format off
constexpr Unary kUnaryFunctions[] = {
    {"negative", "-x", kNumbers, {kSavesNothing, [](In /*none*/, In g) { return -g; }}},
    {"abs", "The absolute value", kNumbers, {kSavesInput, [](In x, In g) { return times(sign(x), g); }}},
    {"relu", "max(x, 0)", kNumbers, {kSavesOutput, [](In y, In g) { return call("gate", {g, y}); }}},
    {"sign", "-1, 0 or 1", kNumbers, kFlat},
    {"floor", "Rounds down", kNumbers, kFlat},
    {"ceil", "Rounds up", kNumbers, kFlat},
    {"round", "Rounds to the nearest integer, ties to even", kNumbers, kFlat},
    {"trunc", "Rounds toward zero", kNumbers, kFlat,
     [](const Results& x) { return where(x[0] < 0, ceil(x[0]), floor(x[0])); }},
    {"square", "x * x", kNumbers, {kSavesInput, [](In x, In g) { return times(x * g, 2); }},
     [](const Results& x) { return x[0] * x[0]; }},
    {"sqrt", "The square root", kFloats, {kSavesOutput, [](In y, In g) { return times(0.5 / y, g); }}},
    {"reciprocal", "1 / x, in floats", kFloats,
     {kSavesOutput, [](In y, In g) { return times(times(-y, g), y); }},
     [](const Results& x) { return 1 / x[0]; }},
    {"rsqrt", "1 / sqrt(x)", kFloats,
     {kSavesOutput, [](In y, In g) { return times(times(times(y * y, y), g), -0.5); }},
     [](const Results& x) { return 1 / sqrt(x[0]); }},
    {"exp", "e to the power of x", kFloats, {kSavesOutput, [](In y, In g) { return y * g; }}},
    {"expm1", "exp(x) - 1, accurate near 0", kFloats,
     {kSavesOutput, [](In y, In g) { return times(y + 1, g); }}},
    {"log", "The natural logarithm", kFloats, {kSavesInput, [](In x, In g) { return g / x; }}},
    {"log1p", "log(1 + x), accurate near 0", kFloats, {kSavesInput, [](In x, In g) { return g / (x + 1); }}},
    {"log2", "The logarithm to base 2", kFloats,
     {kSavesInput, [](In x, In g) { return times(g / x, std::numbers::log2e); }},
     [](const Results& x) { return log(x[0]) / std::numbers::ln2; }},
    {"log10", "The logarithm to base 10", kFloats,
     {kSavesInput, [](In x, In g) { return times(g / x, std::numbers::log10e); }},
     [](const Results& x) { return log(x[0]) / std::numbers::ln10; }},
    {"sigmoid", "1 / (1 + exp(-x))", kFloats,
     {kSavesOutput, [](In y, In g) { return times(times(1 - y, y), g); }}},
    {"silu", "x * sigmoid(x)", kFloats, {kSavesInput, chain_silu},
     [](const Results& x) { return sigmoid(x[0]) * x[0]; }},
    {"erf", "The error function", kFloats, {kSavesInput, chain_erf}},
    {"sin", "The sine", kFloats, {kSavesInput, [](In x, In g) { return times(cos(x), g); }}},
    {"cos", "The cosine", kFloats, {kSavesInput, [](In x, In g) { return times(times(sin(x), g), -1); }}},
    {"tan", "The tangent", kFloats, {kSavesOutput, [](In y, In g) { return times(plus_one(y * y), g); }},
     [](const Results& x) { return sin(x[0]) / cos(x[0]); }},
    {"asin", "The inverse sine", kFloats, {kSavesInput, [](In x, In g) { return g / other_leg(x); }},
     [](const Results& x) { return atan2(x[0], other_leg(x[0])); }},
    {"acos", "The inverse cosine", kFloats,
     {kSavesInput, [](In x, In g) { return times(g / other_leg(x), -1); }},
     [](const Results& x) { return atan2(other_leg(x[0]), x[0]); }},
    {"atan", "The inverse tangent", kFloats, {kSavesInput, [](In x, In g) { return g / plus_one(x * x); }},
     [](const Results& x) { return atan2(x[0], 1); }},
    {"sinh", "The hyperbolic sine", kFloats, {kSavesInput, [](In x, In g) { return times(cosh(x), g); }},
     compute_sinh},
    {"cosh", "The hyperbolic cosine", kFloats, {kSavesInput, [](In x, In g) { return times(sinh(x), g); }},
     compute_cosh},
    {"tanh", "The hyperbolic tangent", kFloats,
     {kSavesOutput, [](In y, In g) { return times(1 - y * y, g); }}},
};
// clang-format on

void derive(Derivation& call, const Slope& slope) {
  const Tensor saved = slope.saves == kSavesInput    ? call.saved_input(0)
                       : slope.saves == kSavesOutput ? call.saved_output()
                                                     : Tensor();
  call.set(0, slope.chain(saved, call.upstream()));
}

// The approximate GELU is x * (1 + tanh(u)) / 2, which is x * sigmoid(2u).
constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;

bool is_exact(const Signature& gelu) { return gelu.string("approximate") == "none"; }

// The share of x that passes.
Tensor gelu_share(const Signature& call, In x) {
  if (is_exact(call)) return times(plus_one(erf(x * (std::numbers::sqrt2 / 2))), 0.5);
  return sigmoid(times(times(x * x, kGeluCubic) + kGeluLinear, x));
}

void derive_gelu(Derivation& call) {
  const Tensor x = widened(call.saved_input(0));
  const Tensor share = gelu_share(call, x);
  Tensor slope =
      is_exact(call)
          ? times(exp(times(x * x, -0.5)), std::numbers::inv_sqrtpi / std::numbers::sqrt2)
          : times(times(1 - share, share), times(x * x, 3 * kGeluCubic) + kGeluLinear);
  slope *= x;
  slope += share;
  call.set(0, times(std::move(slope), call.upstream()));
}

OperatorDef define_gelu() {
  OperatorDef op = define({"gelu", "x times the standard normal distribution at x", 1, kFloats});
  op.attributes = {{"approximate", OD_STRING, "none"}};
  op.infer = [infer = op.infer](Inference& call) {
    if (!is_exact(call) && call.string("approximate") != "tanh") {
      fail(OD_INVALID_ARGUMENT, "approximate is \"", call.string("approximate"),
           "\", but must be none or tanh");
    }
    infer(call);
  };
  op.flags |= OD_OP_TRACES_SIZES;
  op.decompose = [](const Signature& call, const Results& inputs) {
    const Tensor x = widened(inputs[0]);
    return Results{cast(times(gelu_share(call, x), x), call.output().dtype())};
  };
  op.gradient = derive_gelu;
  op.saves = {kSavesInput};
  return op;
}

}  // namespace

void add_unary(Registrar& registrar) {
  add_operator(registrar, define_gelu());
  for (const Unary& unary : kUnaryFunctions) {
    const Function function{unary.name, unary.summary, 1, unary.domain};
    OperatorDef op = define(function);
    if (unary.formula != nullptr) set_formula(op, function, unary.formula);
    if (unary.slope.chain == nullptr) {
      op.flags |= OD_OP_NO_GRADIENT;
    } else {
      op.gradient = [&unary](Derivation& call) { derive(call, unary.slope); };
      op.saves = {unary.slope.saves};
    }
    add_operator(registrar, op);
  }
}

}  // namespace opdock::ops
