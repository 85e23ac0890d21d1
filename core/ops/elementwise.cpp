#include "opdock/cpp/elementwise.hpp"

#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"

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
};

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
