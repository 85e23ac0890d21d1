#include "simd/loops/steps.hpp"

#include <array>
#include <sstream>

#include "simd/ops/elementwise.hpp"

namespace opdock::simd {

std::string_view step_name(const Signature& call) {
  return call.op() == "gelu" && call.string("approximate") == "tanh" ? "gelu_tanh" : call.op();
}

size_t arity_of(std::string_view step) {
  constexpr std::array kUnary{"negative", "abs", "sign",  "relu", "floor",    "ceil", "round",
                              "sqrt",     "exp", "expm1", "log",  "log1p",    "tanh", "sigmoid",
                              "erf",      "sin", "cos",   "gelu", "gelu_tanh"};
  constexpr std::array kBinary{"add",     "subtract", "multiply", "divide", "maximum",
                               "minimum", "prelu",    "pow",      "gate"};
  if (step == "where") return 3;
  return std::ranges::count(kUnary, step) + 2 * std::ranges::count(kBinary, step);
}

RowFunction find_step(std::string_view step, DType dtype) {
  const RowFunction arithmetic = find_arithmetic(step, dtype);
  return arithmetic != nullptr ? arithmetic : find_transcendental(step, dtype);
}

std::vector<Step> parse_steps(std::string_view steps, std::vector<DType> operands) {
  std::vector<Step> parsed;
  std::istringstream all{std::string(steps)};
  for (std::string line; std::getline(all, line, ';');) {
    Step& step = parsed.emplace_back();
    std::istringstream words(line);
    words >> step.op;
    bool fits = true;
    for (int value = 0; fits && words >> value;) {
      const bool is_condition = step.op == "where" && step.arguments.empty();
      fits = value >= 0 && value < std::ssize(operands) &&
             is_condition == (operands[value] == DType::kBool);
      step.arguments.push_back(value);
    }
    if (!fits || !words.eof() || step.arguments.empty() ||
        step.arguments.size() != arity_of(step.op)) {
      fail(OD_INVALID_ARGUMENT, '"', line, "\" is not an operator on earlier values");
    }
    operands.push_back(operands[step.arguments.back()]);
  }
  return parsed;
}

double instructions_of(std::span<const Step> steps) {
  double total = 0;
  for (const Step& step : steps)
    total += instructions_of(step.op == "gelu_tanh" ? "gelu" : step.op);
  return total;
}

}  // namespace opdock::simd
