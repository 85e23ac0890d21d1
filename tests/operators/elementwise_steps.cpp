#include <cmath>

#include "operators/program.hpp"

namespace opdock::test {
namespace {

enum class Takes { kNumbers, kFloats, kAll, kBools };

struct Operator {
  const char* name;
  Takes takes;
  double (*model)(double a, double b);
  double epsilons = 0;  // the error allowed, relative to the result
  bool gives_bool = false;
};

double python_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double python_quotient(double a, double b) {
  const double rest = std::fmod(a, b);
  if (b == 0) return a / b;
  return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

double either_nan(double a, double b, double otherwise) {
  return std::isnan(a) || std::isnan(b) ? NAN : otherwise;
}

#define MODEL(expression) [](double a, [[maybe_unused]] double b) -> double { return expression; }

std::vector<Operator> unary_operators() {
  return {
      {"negative", Takes::kNumbers, MODEL(-a)},
      {"abs", Takes::kNumbers, MODEL(std::abs(a))},
      {"sign", Takes::kNumbers, MODEL(either_nan(a, 0, (a > 0) - (a < 0)))},
      {"relu", Takes::kNumbers, MODEL(either_nan(a, 0, std::fmax(a, 0)))},
      {"floor", Takes::kNumbers, MODEL(std::floor(a))},
      {"ceil", Takes::kNumbers, MODEL(std::ceil(a))},
      {"round", Takes::kNumbers, MODEL(std::rint(a))},
      {"sqrt", Takes::kFloats, MODEL(std::sqrt(a))},
      {"exp", Takes::kFloats, MODEL(std::exp(a)), 8},
      {"expm1", Takes::kFloats, MODEL(std::expm1(a)), 8},
      {"log", Takes::kFloats, MODEL(std::log(a)), 8},
      {"log1p", Takes::kFloats, MODEL(std::log1p(a)), 8},
      {"tanh", Takes::kFloats, MODEL(std::tanh(a)), 8},
      {"sigmoid", Takes::kFloats, MODEL(1 / (1 + std::exp(-a))), 8},
      {"erf", Takes::kFloats, MODEL(std::erf(a)), 8},
      {"sin", Takes::kFloats, MODEL(std::sin(a)), 8},
      {"cos", Takes::kFloats, MODEL(std::cos(a)), 8},
      {"isnan", Takes::kFloats, MODEL(std::isnan(a)), 0, true},
      {"logical_not", Takes::kBools, MODEL(a == 0)},
  };
}

std::vector<Operator> binary_operators() {
  return {
      {"add", Takes::kNumbers, MODEL(a + b)},
      {"subtract", Takes::kNumbers, MODEL(a - b)},
      {"multiply", Takes::kNumbers, MODEL((a * b))},
      {"divide", Takes::kFloats, MODEL(a / b)},
      {"floor_divide", Takes::kNumbers, python_quotient, 2},
      {"remainder", Takes::kNumbers, python_remainder},
      {"pow", Takes::kNumbers, MODEL(std::pow(a, b)), 8},
      {"maximum", Takes::kNumbers, MODEL(either_nan(a, b, std::fmax(a, b)))},
      {"minimum", Takes::kNumbers, MODEL(either_nan(a, b, std::fmin(a, b)))},
      {"prelu", Takes::kFloats, MODEL(a < 0 ? a * b : a)},
      {"gate", Takes::kFloats, MODEL(b <= 0 ? 0 : a)},
      {"equal", Takes::kAll, MODEL(a == b), 0, true},
      {"not_equal", Takes::kAll, MODEL(a != b), 0, true},
      {"less", Takes::kAll, MODEL(a < b), 0, true},
      {"less_equal", Takes::kAll, MODEL(a <= b), 0, true},
      {"greater", Takes::kAll, MODEL(a > b), 0, true},
      {"greater_equal", Takes::kAll, MODEL(a >= b), 0, true},
      {"logical_and", Takes::kBools, MODEL(a + b == 2)},
      {"logical_or", Takes::kBools, MODEL(a + b > 0)},
      {"logical_xor", Takes::kBools, MODEL(a + b == 1)},
  };
}

Answer answer(const Operator& op, DType dtype, double a, double b) {
  const std::string_view name = op.name;
  if (!is_float(dtype)) {
    const bool by_zero = b == 0 && (name == "floor_divide" || name == "remainder");
    const bool fraction = name == "pow" && b < 0 && std::abs(a) != 1;
    return {by_zero || fraction ? 0 : op.model(a, b)};
  }
  const double value = op.model(a, b);
  if (op.epsilons == 0) return {value};
  const Precision precision = precision_of(dtype);
  // Near a root of sin or cos, the error of reducing the argument dominates.
  const double floor = name == "sin" || name == "cos" ? precision.epsilon : precision.smallest;
  return {value,
          std::isfinite(value) ? op.epsilons * precision.epsilon * std::abs(value) + floor : 0};
}

// Mostly `like`; always one that promotes with it.
DType partner(Draw& draw, DType like) {
  const DType other = draw.one_in(5) ? draw.dtype() : like;
  return promote(like, other) ? other : like;
}

// Another operand for `x`, which broadcasts with it.
const Variable& beside(Program& program, const Variable& x) {
  Draw& draw = program.draw;
  if (draw.one_in(10)) return x;
  Shape shape = draw.part_of(x.array.shape);
  for (size_t i = 1; i <= shape.size(); ++i) {
    if (x.array.shape[x.array.rank() - i] == 1 && draw.one_in(4)) shape[shape.size() - i] = 3;
  }
  return program.input(shape, partner(draw, x.array.dtype));
}

void add_one_of(Program& program, const std::vector<Operator>& operators,
                const std::vector<const Variable*>& inputs) {
  const Array& first = inputs.front()->array;
  const Array& last = inputs.back()->array;
  DType dtype = promote(first.dtype, last.dtype).value();
  Operator op = program.draw.among(operators);
  while (op.takes == Takes::kNumbers && dtype == DType::kBool) op = program.draw.among(operators);
  if (op.takes == Takes::kBools) dtype = DType::kBool;
  if (op.takes == Takes::kFloats && !is_float(dtype)) dtype = DType::kFloat32;

  const Array a = cast_to(first, dtype);
  const Array b = cast_to(last, dtype);
  const Step step{op.name,
                  inputs,
                  {},
                  tabulate(op.gives_bool ? DType::kBool : dtype, broadcast_shapes(a.shape, b.shape),
                           [&](const Index& i) { return answer(op, dtype, a[i], b[i]); })};
  program.draw.one_in(4) ? program.update(step) : program.compute(step);
}

}  // namespace

void add_unary(Program& program) { add_one_of(program, unary_operators(), {&program.pick()}); }

void add_binary(Program& program) {
  const Variable* a = &program.pick();
  const Variable* b = &beside(program, *a);
  if (program.draw.one_in(3)) std::swap(a, b);
  add_one_of(program, binary_operators(), {a, b});
}

void add_where(Program& program) {
  Draw& draw = program.draw;
  const Variable* yes = &program.pick();
  const Variable* no = &beside(program, *yes);
  if (draw.one_in(2)) std::swap(yes, no);
  const Shape shape = broadcast_shapes(yes->array.shape, no->array.shape);
  const DType condition_dtype = draw.one_in(5) ? draw.dtype() : DType::kBool;
  const Variable& condition = program.input(draw.part_of(shape), condition_dtype);
  const DType dtype = promote(yes->array.dtype, no->array.dtype).value();
  program.compute({"where", {&condition, yes, no}, {}, tabulate(dtype, shape, [&](const Index& i) {
                     return Answer{(condition.array[i] != 0 ? yes : no)->array[i]};
                   })});
}

void add_cast(Program& program) {
  const Variable& x = program.pick();
  const DType dtype = kDTypes.at(program.draw.between(0, kDTypes.size() - 1)).dtype;
  program.compute({"cast", {&x}, {named("dtype", raw(dtype))}, cast_to(x.array, dtype)});
}

}  // namespace opdock::test
