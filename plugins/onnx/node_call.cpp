#include "onnx/node_call.hpp"

#include "onnx/errors.hpp"

namespace opdock::onnx {

const Tensor& Source::tensor(std::span<Datum> slots) const {
  if (constant) return constant->tensor;
  Datum& datum = slots[slot];
  if (!datum.tensor) datum.tensor = to_tensor(*datum.small);
  return datum.tensor;
}

Tensor NodeCall::take(size_t input) {
  const Tensor& held = tensor(input);
  if (!dies(input)) return held;
  return std::move(slots_[inputs_[input].slot].tensor);
}

Ints NodeCall::ints(size_t input) {
  if (!has(input)) return {};
  if (datum(input).small) return datum(input).small->values;
  return read_.emplace_back(within([&] { return text("input ", input); },
                                   [&] { return to_small(tensor(input)).values; }));
}

}  // namespace opdock::onnx
