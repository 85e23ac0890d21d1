#include "onnx/precision.hpp"

#include "opdock/cpp/elementwise.hpp"

namespace opdock::onnx {
namespace {

// clang-format off
// They state their results' dtypes themselves, or have no float result.
constexpr auto kExempt = std::to_array<std::string_view>({
    "Cast", "CastLike", "Identity", "If", "Loop", "Scan", "Shape", "Size"});
// They round nothing, and a table that is gathered from must not be converted whole.
constexpr auto kMoving = std::to_array<std::string_view>({
    "Concat", "ConcatFromSequence", "Expand", "Flatten", "Gather", "GatherElements", "GatherND",
    "Reshape", "SequenceAt", "SequenceConstruct", "SequenceErase", "SequenceInsert", "Slice",
    "Split", "SplitToSequence", "Squeeze", "Transpose", "Unsqueeze"});
// Their weights are left to promotion, since the runtime keeps a weight that it has converted.
constexpr auto kWeighted = std::to_array<std::string_view>({
    "Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul"});
// They name a standard operator, but may take further steps.
constexpr auto kComposite = std::to_array<std::string_view>({
    "GRU", "GroupNormalization", "LSTM", "LeakyRelu", "LpPool", "Pow", "RNN", "Resize", "Sum",
    "Upsample"});
// clang-format on

bool is_listed(std::span<const std::string_view> types, std::string_view type) {
  return std::ranges::find(types, type) != types.end();
}

bool holds_16_bits(const Datum& datum) {
  return datum.tensor && is_16_bit_float(datum.tensor.dtype());
}
bool is_widened(const Datum& datum) { return datum.stated && is_16_bit_float(*datum.stated); }

void widen(Datum& datum) {
  datum.parameter = nullptr;
  datum.copies.reset();
  datum.stated = datum.tensor.dtype();
  datum.tensor = cast(datum.tensor, DType::kFloat32);
}

// What a node's inputs are, before any is widened.
struct InputSurvey {
  InputSurvey(std::span<const Source> inputs, std::span<Datum> slots) {
    for (const Source& input : inputs) {
      if (!input) continue;
      const Datum& datum = input.datum(slots);
      has_widened = has_widened || is_widened(datum);
      if (!leading) leading = datum.stated;
      if (!datum.tensor) continue;
      const DescView desc = datum.tensor.outline();
      if (!leading && is_float(desc.dtype())) leading = desc.dtype();
      is_on_device = is_on_device || (desc.device()->flags & OD_DEVICE_HOST) == 0;
    }
  }

  std::optional<DType> leading;  // of the first float, which results have unless their step says
  bool has_widened = false;
  bool is_on_device = false;
};

}  // namespace

Precision::Precision(std::string_view type, std::string_view op)
    : is_exempt_(is_listed(kExempt, type)),
      only_moves_(is_listed(kMoving, type)),
      has_weights_(is_listed(kWeighted, type)),
      is_one_kernel_(type == "Gemm" || (!op.empty() && !is_listed(kComposite, type))) {}

bool Precision::applies(const NodeCall& io) const {
  for (size_t i = 0; !is_exempt_ && i < io.input_count(); ++i) {
    if (io.has(i) && (holds_16_bits(io.datum(i)) || is_widened(io.datum(i)))) return true;
  }
  return false;
}

bool Precision::widens(size_t input) const {
  return !only_moves_ && !(has_weights_ && (input == 1 || input == 2));
}

void Precision::run(const Step& step, std::span<const Source> inputs, std::span<const int> outputs,
                    std::span<Datum> slots, ModelCall& model_call) const {
  const InputSurvey operands(inputs, slots);
  const bool leaves_to_kernel = operands.is_on_device && is_one_kernel_ && !operands.has_widened;
  std::vector<Source> sources(inputs.begin(), inputs.end());
  for (size_t i = 0; !leaves_to_kernel && i < sources.size(); ++i) {
    Source& source = sources[i];
    if (!source || !widens(i) || !holds_16_bits(source.datum(slots))) continue;
    if (source.constant || operands.is_on_device) {
      Datum own = source.datum(slots);
      widen(own);
      source = {std::make_shared<Datum>(std::move(own))};
    } else {
      widen(slots[source.slot]);  // for its other readers too
    }
  }
  NodeCall io(sources, outputs, slots, model_call);
  step(io);
  for (const int slot : outputs) {
    if (slot == kNoSlot) continue;
    Datum& result = slots[slot];
    const bool is_float32 = result.tensor && result.tensor.dtype() == DType::kFloat32;
    if (!result.stated && (is_float32 || result.sequence)) result.stated = operands.leading;
    if (operands.is_on_device && is_float32 && result.stated)
      result = {cast(result.tensor, *result.stated)};
  }
}

Tensor tensor_for_port(const Datum& result, std::optional<DType> declared) {
  if (result.sequence) fail(OD_UNSUPPORTED, "an output is a sequence, but must be a tensor");
  if (result.small && !result.tensor) return to_tensor(*result.small);
  if (!is_widened(result)) return result.tensor;
  return cast(result.tensor, declared && is_float(*declared) ? *declared : *result.stated);
}

}  // namespace opdock::onnx
