#include "onnx/node_call.hpp"

#include "onnx/errors.hpp"
#include "opdock/cpp/elementwise.hpp"

namespace opdock::onnx {

const Tensor& Source::tensor(std::span<Datum> slots) const {
  if (datum(slots).sequence) fail(OD_UNSUPPORTED, "it is given a sequence, but takes only tensors");
  if (constant) return constant->tensor;
  Datum& held = slots[slot];
  if (!held.tensor) held.tensor = to_tensor(*held.small);
  return held.tensor;
}

const Tensor& NodeCall::tensor_on_device(size_t input) const {
  const Datum& own = datum(input);
  if (own.sequence || (own.tensor && !own.tensor.is_on_host()))
    return inputs_[input].tensor(slots_);
  Tensor& there = brought_[input];
  if (!there) there = brought(model_call_.device, own).tensor;
  return there;
}

Tensor NodeCall::take(size_t input) {
  const Tensor& held = tensor(input);
  if (!dies(input) || brought_.contains(input)) return held;
  return std::move(slots_[inputs_[input].slot].tensor);
}

void NodeCall::give_as(DType dtype, const Tensor& tensor, size_t output) {
  if (!wants(output)) return;
  const bool stays_wide = is_16_bit_float(dtype) && tensor.dtype() == DType::kFloat32;
  Datum datum{stays_wide ? tensor : cast(tensor, dtype)};
  if (datum.tensor.dtype() == DType::kFloat32) datum.stated = dtype;
  give(std::move(datum), output);
}

Ints NodeCall::ints(size_t input) {
  if (!has(input)) return {};
  if (datum(input).small) return read_.emplace_back(values_of(datum(input).small->values));
  return read_.emplace_back(within([&] { return text("input ", input); },
                                   [&] { return read_list(inputs_[input].tensor(slots_)); }));
}

const Sizes& NodeCall::sizes(size_t input) {
  if (has(input) && datum(input).small) return datum(input).small->values;
  if (!has(input)) return read_sizes_.emplace_front();
  const Tensor& list = inputs_[input].tensor(slots_);
  within([&] { return text("input ", input); }, [&] { check_list(list); });
  return read_sizes_.emplace_front(list.to_sizes());
}

Size NodeCall::size(size_t input) {
  const Sizes& values = sizes(input);
  if (values.size() != 1) {
    fail(OD_INVALID_ARGUMENT, "input ", input, " is ", examples_of(values),
         ", but must be one integer");
  }
  return values[0];
}

int64_t NodeCall::integer(size_t input) {
  const Ints values = ints(input);
  if (values.size() != 1) {
    fail(OD_INVALID_ARGUMENT, "input ", input, " is ", values, ", but must be one integer");
  }
  return values[0];
}

std::vector<Datum> run_within(const NodeCall& io, const Step& step, std::vector<Datum> inputs,
                              size_t output_count) {
  const auto count = static_cast<int>(inputs.size());
  std::vector<Source> sources(count);
  for (int i = 0; i < count; ++i)
    sources[i].slot = inputs[i].tensor || inputs[i].small ? i : kNoSlot;
  std::vector<int> outputs(output_count);
  std::iota(outputs.begin(), outputs.end(), count);
  inputs.resize(count + output_count);
  NodeCall part(sources, outputs, inputs, io.model_call());
  step(part);
  inputs.erase(inputs.begin(), inputs.begin() + count);
  return inputs;
}

}  // namespace opdock::onnx
