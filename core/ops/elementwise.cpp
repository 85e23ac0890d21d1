// What all elementwise operators share; and tests, logic, bits, `where` and `cast`.
#include "core/ops/elementwise.hpp"

#include <cmath>

#include "core/ops/parts.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/elementwise.hpp"

namespace opdock::ops {
namespace {

using enum Domain;

constexpr Function kFunctions[] = {
    {"isnan", "Whether x is NaN", 1, kFloats, true},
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

constexpr std::pair<Function, Formula> kFormulas[] = {
    {{"isinf", "Whether x is infinite", 1, kFloats, true},
     [](const Results& x) { return equal(abs(x[0]), HUGE_VAL); }},
    {{"isfinite", "Whether x is neither infinite nor NaN", 1, kFloats, true},
     [](const Results& x) { return abs(x[0]) < HUGE_VAL; }},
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

// For a function that never gives floats.
OperatorDef define_discrete(const Function& function) {
  OperatorDef op = define(function);
  op.flags |= OD_OP_NO_GRADIENT;
  return op;
}

OperatorDef define_bitwise(const Function& function, const char* logical) {
  OperatorDef op = define_discrete(function);
  op.infer = [](Inference& call) {
    const DType dtype = unify(call, kIntegersOrBool);
    call.set_decomposes(dtype == DType::kBool);
    call.add_output(dtype, broadcast_inputs(call));
  };
  op.flags |= OD_OP_TRACES_SIZES;
  op.decompose = [logical](const Signature& /*call*/, const Results& inputs) {
    return Results{call(logical, inputs)};
  };
  return op;
}

void infer_where(Inference& call) {
  call.cast_input(0, DType::kBool);
  call.add_output(unify(call, kAll, 1), broadcast_inputs(call));
}

// It selects rather than multiplies, so that no NaN crosses to the branch that was not taken.
void derive_where(Derivation& call) {
  call.set(1, [&] { return where(call.saved_input(0), call.upstream(), 0); });
  call.set(2, [&] { return where(call.saved_input(0), 0, call.upstream()); });
}

void infer_cast(Inference& call) {
  const int64_t code = call.integer("dtype");
  if (code < 0 || code > UINT32_MAX) fail(OD_WRONG_TYPE, "dtype ", code, " is not known");
  call.add_output(static_cast<DType>(code), call.input(0).shape());
}

}  // namespace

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

void set_formula(OperatorDef& op, const Function& function, Formula formula) {
  op.flags |= OD_OP_TRACES_SIZES;
  op.decompose = [function, formula](const Signature& call, Results inputs) {
    const DType dtype = call.output().dtype();
    for (Tensor& input : inputs) {
      if (!function.gives_bool) input = cast(input, dtype);
      if (function.domain == kFloats) input = widened(input);
    }
    return Results{cast(formula(inputs), dtype)};
  };
}

void add_elementwise(Registrar& registrar) {
  for (const Function& function : kFunctions) add_operator(registrar, define_discrete(function));
  for (const auto& [function, formula] : kFormulas) {
    OperatorDef op = define_discrete(function);
    set_formula(op, function, formula);
    add_operator(registrar, op);
  }
  for (const auto& [function, logical] : kBitwise) {
    add_operator(registrar, define_bitwise(function, logical));
  }
  add_operator(registrar, {.name = "where",
                           .summary = "condition ? a : b",
                           .min_inputs = 3,
                           .flags = OD_OP_ELEMENTWISE,
                           .infer = infer_where,
                           .gradient = derive_where,
                           .saves = {kSavesNothing, saves_input(0)}});
  add_operator(registrar, {.name = "cast",
                           .summary = "Converts to another dtype",
                           .attributes = {AttributeDef::required("dtype", OD_INT)},
                           .flags = OD_OP_ELEMENTWISE,
                           .infer = infer_cast,
                           .gradient = pass_through,
                           .saves = {kSavesNothing}});
}

}  // namespace opdock::ops
