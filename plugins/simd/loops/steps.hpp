// Elementwise operators in a row, as the attribute `steps` of a fused operator. Values are numbered
// from the operands on, each step makes the next, and the last is the result.
#pragma once

#include "opdock/cpp/signature.hpp"
#include "simd/costs.hpp"
#include "simd/micro/rows.hpp"

namespace opdock::simd {

// All its operands are floats, like its result, but for the condition of `where`.
struct StepKind {
  std::string_view name;
  int arity;
  double instructions;
};

inline constexpr auto kStepKinds = std::to_array<StepKind>({
    {"add", 2, cost::kCheap},
    {"subtract", 2, cost::kCheap},
    {"multiply", 2, cost::kCheap},
    {"divide", 2, cost::kCheap},
    {"maximum", 2, cost::kCheap},
    {"minimum", 2, cost::kCheap},
    {"relu", 1, cost::kCheap},
    {"prelu", 2, cost::kCheap},
    {"gate", 2, cost::kCheap},
    {"where", 3, cost::kCheap},
    {"pow", 2, cost::kScalar},
    {"negative", 1, cost::kCheap},
    {"abs", 1, cost::kCheap},
    {"sign", 1, cost::kCheap},
    {"floor", 1, cost::kCheap},
    {"ceil", 1, cost::kCheap},
    {"round", 1, cost::kCheap},
    {"sqrt", 1, cost::kCheap},
    {"exp", 1, cost::kPolynomial},
    {"expm1", 1, cost::kPolynomial},
    {"log", 1, cost::kPolynomial},
    {"log1p", 1, cost::kPolynomial},
    {"tanh", 1, cost::kPolynomial},
    {"sigmoid", 1, cost::kPolynomial},
    {"erf", 1, cost::kPolynomial},
    {"sin", 1, cost::kPolynomial},
    {"cos", 1, cost::kPolynomial},
    {"gelu", 1, cost::kPolynomial},
    {"gelu_tanh", 1, cost::kPolynomial},
    {"silu", 1, cost::kPolynomial},
});

// In the attribute it is four integers: its place in kStepKinds, and its arguments, padded with 0.
struct Step {
  static constexpr size_t kIntegers = 4;

  bool is(std::string_view name) const { return kind->name == name; }
  std::span<const int> arguments() const { return std::span(values).first(kind->arity); }
  RowFunction function(DType dtype) const;
  void append_to(Shape& attribute) const;

  const StepKind* kind;
  std::array<int, kIntegers - 1> values{};
};

// The name of the row function that does what `call` does. An attribute becomes part of it.
std::string_view function_name(const Signature& call);
// Null if there is none of that name.
const StepKind* find_step(std::string_view name);

// Throws unless each step takes earlier values of the right kind. x * sigmoid(x) becomes one step.
std::vector<Step> read_steps(Ints attribute, std::vector<DType> operands);
bool any_uses(std::span<const Step> steps, int value);
double instructions_of(std::span<const Step> steps);

}  // namespace opdock::simd
