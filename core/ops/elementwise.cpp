#include "opdock/cpp/elementwise.hpp"

#include <cmath>
#include <numbers>

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/numeric.hpp"

namespace opdock::ops {
namespace {

struct Function {
  const char* name;
  const char* summary;
  int arity;
  Domain domain;
  bool gives_bool = false;
};

using enum Domain;

constexpr Function kFunctions[] = {
    {"negative", "-x", 1, kNumbers},
    {"abs", "The absolute value", 1, kNumbers},
    {"sign", "-1, 0 or 1", 1, kNumbers},
    {"relu", "max(x, 0)", 1, kNumbers},
    {"floor", "Rounds down", 1, kNumbers},
    {"ceil", "Rounds up", 1, kNumbers},
    {"round", "Rounds to the nearest integer, ties to even", 1, kNumbers},
    {"sqrt", "The square root", 1, kFloats},
    {"exp", "e to the power of x", 1, kFloats},
    {"log", "The natural logarithm", 1, kFloats},
    {"expm1", "exp(x) - 1, accurate near 0", 1, kFloats},
    {"log1p", "log(1 + x), accurate near 0", 1, kFloats},
    {"tanh", "The hyperbolic tangent", 1, kFloats},
    {"sigmoid", "1 / (1 + exp(-x))", 1, kFloats},
    {"erf", "The error function", 1, kFloats},
    {"sin", "The sine", 1, kFloats},
    {"cos", "The cosine", 1, kFloats},
    {"isnan", "Whether x is NaN", 1, kFloats, true},
    {"add", "a + b", 2, kNumbers},
    {"subtract", "a - b", 2, kNumbers},
    {"multiply", "a * b", 2, kNumbers},
    {"divide", "a / b, in floats", 2, kFloats},
    {"floor_divide", "a / b, rounded down", 2, kNumbers},
    {"remainder", "What floor_divide leaves; it has the sign of b", 2, kNumbers},
    {"pow", "a to the power of b", 2, kNumbers},
    {"atan2", "The angle of the point (b, a)", 2, kFloats},
    {"maximum", "The greater of a and b", 2, kNumbers},
    {"minimum", "The lesser of a and b", 2, kNumbers},
    {"equal", "a == b", 2, kAll, true},
    {"not_equal", "a != b", 2, kAll, true},
    {"less", "a < b", 2, kAll, true},
    {"less_equal", "a <= b", 2, kAll, true},
    {"greater", "a > b", 2, kAll, true},
    {"greater_equal", "a >= b", 2, kAll, true},
    {"logical_not", "not x", 1, kBool},
    {"logical_and", "a and b", 2, kBool},
    {"logical_or", "a or b", 2, kBool},
    {"logical_xor", "a or b, but not both", 2, kBool},
    {"bitwise_left_shift", "a << b", 2, kIntegers},
    {"bitwise_right_shift", "a >> b, keeping the sign", 2, kIntegers},
};

// On bool, these are the logical operators.
constexpr std::pair<Function, const char*> kBitwise[] = {
    {{"bitwise_invert", "~x", 1, kIntegersOrBool}, "logical_not"},
    {{"bitwise_and", "a & b", 2, kIntegersOrBool}, "logical_and"},
    {{"bitwise_or", "a | b", 2, kIntegersOrBool}, "logical_or"},
    {{"bitwise_xor", "a ^ b", 2, kIntegersOrBool}, "logical_xor"},
};

// A function of other operators. Those that take only floats get float32 or float64.
struct Formula {
  Function function;
  Tensor (*compute)(const Results& x);
};

// sqrt(1 - x * x), without its cancellation near 1.
Tensor other_leg(const Tensor& x) { return sqrt((1 - x) * (1 + x)); }

// exp(|x|) / 2, which is finite for somewhat longer than exp(|x|).
Tensor half_exp(const Tensor& x) {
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

Tensor compute_logaddexp(const Results& x) {
  // Equal infinities are no distance apart.
  const Tensor distance = where(equal(x[0], x[1]), 0, abs(x[0] - x[1]));
  return maximum(x[0], x[1]) + log1p(exp(-distance));
}

// clang-format off
constexpr Formula kFormulas[] = {
    {{"square", "x * x", 1, kNumbers}, [](const Results& x) { return x[0] * x[0]; }},
    {{"reciprocal", "1 / x, in floats", 1, kFloats}, [](const Results& x) { return 1 / x[0]; }},
    {{"trunc", "Rounds toward zero", 1, kNumbers},
     [](const Results& x) { return where(x[0] < 0, ceil(x[0]), floor(x[0])); }},
    {{"clip", "x, but no less than low and no more than high", 3, kNumbers},
     [](const Results& x) { return minimum(maximum(x[0], x[1]), x[2]); }},
    {{"isinf", "Whether x is infinite", 1, kFloats, true},
     [](const Results& x) { return equal(abs(x[0]), HUGE_VAL); }},
    {{"isfinite", "Whether x is neither infinite nor NaN", 1, kFloats, true},
     [](const Results& x) { return abs(x[0]) < HUGE_VAL; }},
    {{"log2", "The logarithm to base 2", 1, kFloats},
     [](const Results& x) { return log(x[0]) / std::numbers::ln2; }},
    {{"log10", "The logarithm to base 10", 1, kFloats},
     [](const Results& x) { return log(x[0]) / std::numbers::ln10; }},
    {{"logaddexp", "log(exp(a) + exp(b)), without overflow", 2, kFloats}, compute_logaddexp},
    {{"tan", "The tangent", 1, kFloats}, [](const Results& x) { return sin(x[0]) / cos(x[0]); }},
    {{"asin", "The inverse sine", 1, kFloats},
     [](const Results& x) { return atan2(x[0], other_leg(x[0])); }},
    {{"acos", "The inverse cosine", 1, kFloats},
     [](const Results& x) { return atan2(other_leg(x[0]), x[0]); }},
    {{"atan", "The inverse tangent", 1, kFloats}, [](const Results& x) { return atan2(x[0], 1); }},
    {{"sinh", "The hyperbolic sine", 1, kFloats}, compute_sinh},
    {{"cosh", "The hyperbolic cosine", 1, kFloats}, compute_cosh},
};
// clang-format on

Shape broadcast_inputs(const Inference& call) {
  Shape shape = copy_of(call.input(0).shape());
  for (int i = 1; i < call.input_count(); ++i) {
    std::optional<Shape> both = broadcast(shape, call.input(i).shape());
    if (!both) {
      fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", call.input(i).shape(),
           ", which does not broadcast with ", shape,
           i == 1 ? " of operand 0" : " of those before it");
    }
    shape = std::move(*both);
  }
  return shape;
}

OperatorDef define(const Function& function) {
  return {.name = function.name,
          .summary = function.summary,
          .min_inputs = function.arity,
          .flags = OD_OP_ELEMENTWISE,
          .infer = [function](Inference& call) {
            const DType dtype = unify(call, function.domain);
            call.add_output(function.gives_bool ? DType::kBool : dtype, broadcast_inputs(call));
          }};
}

OperatorDef define_formula(const Formula& formula) {
  OperatorDef op = define(formula.function);
  op.decompose = [formula](const Signature& call, Results inputs) {
    const DType dtype = call.output().dtype();
    for (Tensor& input : inputs) {
      if (!formula.function.gives_bool) input = cast(input, dtype);
      if (formula.function.domain == kFloats) input = widened(input);
    }
    return Results{cast(formula.compute(inputs), dtype)};
  };
  return op;
}

OperatorDef define_bitwise(const Function& function, const char* logical) {
  OperatorDef op = define(function);
  op.infer = [](Inference& call) {
    const DType dtype = unify(call, kIntegersOrBool);
    call.set_decomposes(dtype == DType::kBool);
    call.add_output(dtype, broadcast_inputs(call));
  };
  op.decompose = [logical](const Signature& /*call*/, const Results& inputs) {
    return Results{call(logical, inputs)};
  };
  return op;
}

void infer_where(Inference& call) {
  call.cast_input(0, DType::kBool);
  call.add_output(unify(call, kAll, 1), broadcast_inputs(call));
}

void infer_cast(Inference& call) {
  const int64_t code = call.integer("dtype");
  if (code < 0 || code > UINT32_MAX) fail(OD_WRONG_TYPE, "dtype ", code, " is not known");
  call.add_output(static_cast<DType>(code), call.input(0).shape());
}

Results decompose_prelu(const Signature& call, const Results& inputs) {
  const Tensor x = cast(inputs[0], call.output().dtype());
  return {where(x < 0, x * inputs[1], x)};
}

}  // namespace

void add_elementwise(Registrar& registrar) {
  for (const Function& function : kFunctions) add_operator(registrar, define(function));
  for (const Formula& formula : kFormulas) add_operator(registrar, define_formula(formula));
  for (const auto& [function, logical] : kBitwise) {
    add_operator(registrar, define_bitwise(function, logical));
  }
  OperatorDef prelu = define({"prelu", "x < 0 ? x * slope : x", 2, kFloats});
  prelu.decompose = decompose_prelu;
  add_operator(registrar, prelu);
  add_operator(registrar, {.name = "where",
                           .summary = "condition ? a : b",
                           .min_inputs = 3,
                           .flags = OD_OP_ELEMENTWISE,
                           .infer = infer_where});
  add_operator(registrar, {.name = "cast",
                           .summary = "Converts to another dtype",
                           .attributes = {AttributeDef::required("dtype", OD_INT)},
                           .flags = OD_OP_ELEMENTWISE,
                           .infer = infer_cast});
}

}  // namespace opdock::ops
