#include "onnx/folding.hpp"

#include <cmath>

#include "opdock/cpp/elementwise.hpp"

namespace opdock::onnx {
namespace {

using Inputs = std::span<const Source>;

// clang-format off
constexpr auto kViews = std::to_array<std::string_view>({
    "Constant", "ConstantOfShape", "Expand", "Identity", "Shape", "Size", "Slice", "Split",
    "Squeeze", "Transpose", "Unsqueeze"});
// With the reductions, these give no more elements than they are given.
constexpr auto kNoLarger = std::to_array<std::string_view>({
    "Abs", "ArgMax", "ArgMin", "Cast", "CastLike", "Ceil", "Concat", "Cos", "CumSum",
    "Exp", "EyeLike", "Flatten", "Floor", "GatherElements", "Log", "Neg", "Not",
    "QuantizeLinear", "Reciprocal", "Relu", "Reshape", "Round", "ScatterElements", "ScatterND",
    "Sigmoid", "Sign", "Sin", "Softmax", "Sqrt", "Tanh", "Trilu"});
constexpr auto kBroadcasting = std::to_array<std::string_view>({
    "Add", "And", "Clip", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
    "MatMul", "Max", "Min", "Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor"});
// clang-format on

bool is_among(std::span<const std::string_view> types, std::string_view type) {
  return std::ranges::find(types, type) != types.end();
}

// An empty axis counts as 1, since a sum over it gives something from nothing.
std::vector<double> extents_of(const Source& input) {
  std::vector<double> extents;
  for (const int64_t extent : input ? input.constant->tensor.desc().shape() : Ints())
    extents.push_back(std::max(static_cast<double>(extent), 1.0));
  return extents;
}

double product(const std::vector<double>& extents) {
  return std::accumulate(extents.begin(), extents.end(), 1.0, std::multiplies());
}

double elements_of_all(Inputs inputs) {
  double elements = 0;
  for (const Source& input : inputs) elements += product(extents_of(input));
  return elements;
}

double elements_of_broadcast(Inputs inputs) {
  std::vector<double> longest;  // from the last axis
  for (const Source& input : inputs) {
    const std::vector<double> extents = extents_of(input);
    longest.resize(std::max(longest.size(), extents.size()), 1);
    std::transform(extents.rbegin(), extents.rend(), longest.begin(), longest.begin(),
                   std::ranges::max);
  }
  return product(longest);
}

double elements_of_gather(Inputs inputs) {
  const std::vector<double> extents = extents_of(inputs[0]);
  const double shortest = extents.empty() ? 1 : std::ranges::min(extents);
  return product(extents) / shortest * product(extents_of(inputs[1]));
}

double elements_of_tile(Inputs inputs) {
  const std::optional<Small>& repeats = inputs[1].constant->small;
  if (!repeats) return INFINITY;
  double elements = product(extents_of(inputs[0]));
  for (const int64_t count : examples_of(repeats->values))
    elements *= std::max(static_cast<double>(count), 1.0);
  return elements;
}

// Doubles do not hold every int64, so the span is taken to be a little longer than it seems.
double elements_of_range(Inputs inputs) {
  if (elements_of_all(inputs) != 3) return INFINITY;
  const auto number = [&](size_t i) {
    return cast(inputs[i].constant->tensor, DType::kFloat64).item<double>();
  };
  return (std::abs(number(1) - number(0)) + 0x1p-50 * std::abs(number(0))) / std::abs(number(2));
}

// Infinite where only running the node would tell. Noise, loops and branches are among those.
double most_elements(std::string_view type, Inputs inputs) {
  if (is_among(kNoLarger, type) || type.starts_with("Reduce")) return elements_of_all(inputs);
  if (is_among(kBroadcasting, type)) return elements_of_broadcast(inputs);
  if (type == "Gather") return elements_of_gather(inputs);
  if (type == "Tile") return elements_of_tile(inputs);
  if (type == "Range") return elements_of_range(inputs);
  return INFINITY;
}

}  // namespace

bool may_fold(std::string_view type, Inputs inputs, Allowance& allowance) {
  if (std::ranges::any_of(inputs, [](const Source& input) { return input.slot != kNoSlot; }))
    return false;
  if (is_among(kViews, type)) return true;
  const double elements = most_elements(type, inputs);
  return elements <= Small::kLongest ||
         allowance.take(Allowance::kFolding, elements * sizeof(int64_t));
}

}  // namespace opdock::onnx
