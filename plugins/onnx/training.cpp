#include "onnx/training.hpp"

#include <algorithm>
#include <array>

namespace opdock::onnx {
namespace {

struct SettingInputs {
  std::string_view type;
  size_t first;
  size_t last = first;
};

// clang-format off
constexpr auto kSettingInputs = std::to_array<SettingInputs>({
    {"Attention", 3},            {"BatchNormalization", 3, 4},  {"Clip", 1, 2},
    {"DequantizeLinear", 1},     {"Dropout", 1},                {"NegativeLogLikelihoodLoss", 2},
    {"NonMaxSuppression", 3, 4}, {"OneHot", 2},                 {"Pad", 2},
    {"Pow", 1},
    {"QuantizeLinear", 1},       {"RotaryEmbedding", 1, 3},     {"STFT", 2},
    {"SoftmaxCrossEntropyLoss", 2},
    {"DynamicQuantizeLSTM", 8, 10}, {"DynamicQuantizeMatMul", 2},  {"GatherBlockQuantized", 2},
    {"GroupQueryAttention", 7, 8},  {"MatMulIntegerToFloat", 2, 3}, {"MatMulNBits", 2, 3},
    {"QAttention", 3, 4},           {"QGemm", 1, 7}});
constexpr auto kStatisticNames = std::to_array<std::string_view>({
    "running_mean", "running_var", "moving_mean", "moving_var"});
constexpr auto kHandingOn = std::to_array<std::string_view>({
    "Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze",
    "Tile", "Transpose", "Unsqueeze"});
// clang-format on

}  // namespace

bool is_never_trained(std::string_view type, size_t input) {
  if (type.starts_with("QLinear")) return true;  // its only floats are scales
  const auto* found = std::ranges::find(kSettingInputs, type, &SettingInputs::type);
  return found != kSettingInputs.end() && input >= found->first && input <= found->last;
}

bool names_a_statistic(std::string_view name) {
  return std::ranges::any_of(kStatisticNames, [&](std::string_view part) {
    return name.find(part) != std::string_view::npos;
  });
}

bool hands_input_on(std::string_view type) {
  return std::ranges::find(kHandingOn, type) != kHandingOn.end();
}

}  // namespace opdock::onnx
