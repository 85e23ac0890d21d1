#include "simd/loops/steps.hpp"

namespace opdock::simd {
namespace {

// `first` is the value that the first step makes.
void join_silus(std::vector<Step>& steps, int first) {
  for (int i = 0; i + 1 < std::ssize(steps); ++i) {
    const int gate = first + i;
    const std::array factors{steps[i].values[0], gate};
    if (!steps[i].is("sigmoid") || !steps[i + 1].is("multiply") ||
        !std::ranges::is_permutation(steps[i + 1].arguments(), factors) ||
        any_uses(std::span(steps).subspan(i + 2), gate)) {
      continue;
    }
    steps[i].kind = find_step("silu");
    steps.erase(steps.begin() + i + 1);
    for (Step& later : steps) {
      for (int& value : later.values) value -= value > gate ? 1 : 0;
    }
  }
}

}  // namespace

bool any_uses(std::span<const Step> steps, int value) {
  return std::ranges::any_of(
      steps, [&](const Step& step) { return std::ranges::count(step.arguments(), value) > 0; });
}

RowFunction Step::function(DType dtype) const {
  const RowFunction arithmetic = find_arithmetic(kind->name, dtype);
  return arithmetic != nullptr ? arithmetic : find_transcendental(kind->name, dtype);
}

void Step::append_to(Shape& attribute) const {
  attribute.push_back(kind - kStepKinds.data());
  attribute.insert(attribute.end(), values.begin(), values.end());
}

std::string_view function_name(const Signature& call) {
  return call.op() == "gelu" && call.string("approximate") == "tanh" ? "gelu_tanh" : call.op();
}

const StepKind* find_step(std::string_view name) {
  const auto* found = std::ranges::find(kStepKinds, name, &StepKind::name);
  return found != kStepKinds.end() ? found : nullptr;
}

std::vector<Step> read_steps(Ints attribute, std::vector<DType> operands) {
  std::vector<Step> steps;
  for (; !attribute.empty(); attribute = attribute.subspan(Step::kIntegers)) {
    const Ints words = attribute.first(std::min(attribute.size(), Step::kIntegers));
    const auto demand = [&](bool holds) {
      if (!holds)
        fail(OD_INVALID_ARGUMENT, "step ", words, " is not an operator on earlier values");
    };
    demand(words.size() == Step::kIntegers && words[0] >= 0 && words[0] < std::ssize(kStepKinds));
    Step& step = steps.emplace_back(Step{&kStepKinds[words[0]]});
    for (int i = 0; i < std::ssize(step.values); ++i) {
      const int64_t value = words[1 + i];
      const bool is_condition = i == 0 && step.is("where");
      demand(i >= step.kind->arity ? value == 0
                                   : value >= 0 && value < std::ssize(operands) &&
                                         is_condition == (operands[value] == DType::kBool));
      step.values[i] = static_cast<int>(value);
    }
    operands.push_back(operands[step.arguments().back()]);
  }
  join_silus(steps, static_cast<int>(operands.size() - steps.size()));
  return steps;
}

double instructions_of(std::span<const Step> steps) {
  double total = 0;
  for (const Step& step : steps) total += step.kind->instructions;
  return total;
}

}  // namespace opdock::simd
