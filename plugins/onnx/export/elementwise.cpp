// Elementwise operators. Those that ONNX lacks are formulas that keep their accuracy and signs.
#include <numbers>

#include "onnx/export/rules.hpp"

namespace opdock::onnx::writer {
namespace {

Wire is_zero(Draft& draft, Wire x) { return draft.test("Equal", {x, draft.number(0, x)}); }
Wire is_negative(Draft& draft, Wire x) { return draft.test("Less", {x, draft.number(0, x)}); }

// Also for -0.
Wire has_sign_bit(Draft& draft, Wire x) {
  return draft.test("Or",
                    {is_negative(draft, x), is_negative(draft, draft.apply("Reciprocal", {x}))});
}

// A division that rounds toward zero, as ONNX's does.
struct Division {
  Division(Draft& draft, const Operation& op)
      : a(op.inputs[0]), b(op.inputs[1]), by_zero(is_zero(draft, b)) {
    if (is_float(a.dtype)) {
      rest = draft.apply("Mod", {a, b}, {{"fmod", 1}});
    } else {
      b = draft.where(by_zero, draft.number(1, b), b);
      rest = draft.apply("Sub", {a, draft.apply("Mul", {draft.apply("Div", {a, b}), b})});
    }
    const Wire signs_differ = draft.test("Xor", {is_negative(draft, rest), is_negative(draft, b)});
    rounded_up = draft.test("And", {signs_differ, draft.test("Not", {is_zero(draft, rest)})});
  }

  Wire a, b, by_zero, rest, rounded_up;
};

}  // namespace

Wires write_same(Draft& draft, const Operation& op) { return {draft.apply(op.type, op.inputs)}; }

Wires write_nothing(Draft& /*draft*/, const Operation& op) { return op.inputs; }

Wires write_test(Draft& draft, const Operation& op) { return {draft.test(op.type, op.inputs)}; }

Wires write_not_equal(Draft& draft, const Operation& op) {
  return {draft.test("Not", write_test(draft, op))};
}

Wires write_rounding(Draft& draft, const Operation& op) {
  return is_float(op.inputs[0].dtype) ? write_same(draft, op) : op.inputs;
}

Wires write_relu(Draft& draft, const Operation& op) {
  const Wire x = op.inputs[0];
  return {is_float(x.dtype) ? draft.apply("Relu", {x})
                            : draft.apply("Max", {x, draft.number(0, x)})};
}

Wires write_clip(Draft& draft, const Operation& op) {
  if (op.shapes[1].empty() && op.shapes[2].empty()) return write_same(draft, op);
  return {draft.apply("Min", {draft.apply("Max", {op.inputs[0], op.inputs[1]}), op.inputs[2]})};
}

Wires write_prelu(Draft& draft, const Operation& op) {
  const Wire x = op.inputs[0];
  if (x.dtype == DType::kFloat32 && op.shapes[0] == op.result_shapes[0])
    return write_same(draft, op);
  return {draft.where(is_negative(draft, x), draft.apply("Mul", op.inputs), x)};
}

// tanh(x / 2) * (exp(x) + 1), in which nothing cancels.
Wires write_expm1(Draft& draft, const Operation& op) {
  const Wire x = op.inputs[0];
  const Wire ratio = draft.apply("Tanh", {draft.apply("Mul", {x, draft.number(0.5, x)})});
  const Wire sum = draft.apply("Add", {draft.apply("Exp", {x}), draft.number(1, x)});
  return {draft.apply("Mul", {ratio, sum})};
}

// log(1 + x), scaled by how much of x the sum has kept.
Wires write_log1p(Draft& draft, const Operation& op) {
  const Wire x = op.inputs[0];
  const Wire one = draft.number(1, x);
  const Wire sum = draft.apply("Add", {x, one});
  const Wire kept = draft.apply("Sub", {sum, one});
  const Wire scale =
      draft.where(draft.test("Equal", {kept, x}), one, draft.apply("Div", {x, kept}));
  const Wire scaled = draft.apply("Mul", {draft.apply("Log", {sum}), scale});
  return {draft.where(is_zero(draft, kept), x, scaled)};
}

Wires write_atan2(Draft& draft, const Operation& op) {
  const Wire a = op.inputs[0];
  const Wire b = op.inputs[1];
  // Two zeros, or two infinities, have no quotient.
  const Wire is_diagonal = draft.test("Equal", {draft.apply("Abs", {a}), draft.apply("Abs", {b})});
  const Wire unit = draft.apply("Mul", {draft.apply("Sign", {a}), draft.apply("Sign", {b})});
  const Wire quotient = draft.apply("Div", {a, b});
  const Wire angle = draft.apply("Atan", {draft.where(is_diagonal, unit, quotient)});
  const Wire forth = draft.number(std::numbers::pi, a);
  const Wire back = draft.number(-std::numbers::pi, a);
  const Wire turned = draft.apply("Add", {angle, draft.where(has_sign_bit(draft, a), back, forth)});
  return {draft.where(has_sign_bit(draft, b), turned, angle)};
}

Wires write_remainder(Draft& draft, const Operation& op) {
  const Division division(draft, op);
  return {draft.where(division.rounded_up, draft.apply("Add", {division.rest, division.b}),
                      division.rest)};
}

Wires write_floor_divide(Draft& draft, const Operation& op) {
  const Division division(draft, op);
  const Wire a = division.a;
  Wire quotient = draft.apply("Div", {draft.apply("Sub", {a, division.rest}), division.b});
  if (is_float(a.dtype)) quotient = draft.apply("Round", {quotient});
  quotient = draft.apply("Sub", {quotient, draft.cast(division.rounded_up, a.dtype)});
  const Wire undefined = is_float(a.dtype) ? draft.apply("Div", op.inputs) : draft.number(0, a);
  return {draft.where(division.by_zero, undefined, quotient)};
}

// ONNX shifts only unsigned integers, by less than their width. The type is the direction.
Wires write_shift(Draft& draft, const Operation& op) {
  const bool keeps_sign = is_signed_integer(op.inputs[0].dtype) && op.type == std::string("RIGHT");
  Wire bits = draft.cast(op.inputs[0], DType::kUInt64);
  const Wire count = draft.cast(op.inputs[1], DType::kUInt64);
  Wire sign;
  if (keeps_sign) {
    const Wire is_set = draft.cast(is_negative(draft, op.inputs[0]), DType::kInt64);
    sign = draft.cast(draft.apply("Neg", {is_set}), DType::kUInt64);
    bits = draft.apply("BitwiseXor", {bits, sign});
  }
  const Wire fits = draft.cast(draft.test("Less", {count, draft.number(64, count)}), count.dtype);
  bits =
      draft.apply("BitShift", {draft.apply("Mul", {bits, fits}), draft.apply("Mul", {count, fits})},
                  {{"direction", op.type}});
  return {keeps_sign ? draft.apply("BitwiseXor", {bits, sign}) : bits};
}

}  // namespace opdock::onnx::writer
