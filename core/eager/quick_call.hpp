// A short way through the commonest small call, where getting to the kernel takes longer than
// running it.
#pragma once

#include "core/eager/launch.hpp"

namespace opdock::core {

// Runs an elementwise call without attributes, if the context has lately planned the same one and
// it needs no conversion or scratch. Otherwise it does nothing and gives null, and `call` does the
// same work.
template <size_t kInputs>
[[gnu::always_inline]] inline TensorRef quick_call(Context& context, const Operator& op,
                                                   od_tensor* const* inputs) {
  if ((op.flags & ~OD_OP_TRACES_SIZES) != OD_OP_ELEMENTWISE || op.weights != 0 ||
      context.trace != nullptr || context.recording || context.is_observed() || context.profiler) {
    return nullptr;
  }
  std::array<const Descriptor*, kInputs> descs;
  std::array<od_operand, kInputs + 1> operands;
  for (size_t i = 0; i < kInputs; ++i) {
    const auto* input = static_cast<const Tensor*>(inputs[i]);
    if (input == nullptr || input->placeholder() != nullptr) return nullptr;
    descs[i] = &input->desc();
    operands[i] = input->operand();
  }
  const Selection* selection = context.recent_selection({&op, descs});
  if (selection == nullptr || !selection->is_simple || selection->scratch_bytes > 0 ||
      selection->cost_ns >= Selection::kBriefNs)
    return nullptr;

  TensorRef result = context.allocate(selection->outputs[0]);
  operands[kInputs] = result->operand();
  od_frame frame = empty_frame(context.dispatcher(), nullptr, nullptr);
  frame.input_count = kInputs;
  frame.output_count = 1;
  frame.inputs = operands.data();
  frame.outputs = &operands[kInputs];
  launch(context, *selection, frame);
  return result;
}

}  // namespace opdock::core
