// Telling a context's observer how a call ran. docs/policy.md gives the format.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

struct OperandConversion {
  registry::Conversion conversion;
  bool of_output;
  size_t operand;
};

struct ExplainedOperand {
  const Descriptor* desc;
  int64_t id;
  bool is_constant;
};

// A kernel of a planned graph, where a conversion that several need is made only for the first.
void explain_instruction(Context& context, const Selection& selection, const char* how,
                         std::span<const ExplainedOperand> inputs,
                         std::span<const ExplainedOperand> outputs,
                         std::span<const OperandConversion> conversions);

void explain_selection(Context& context, const Selection& selection, Inputs inputs,
                       Outputs outputs);

// `selection` is the one that wrote all the inputs but the first.
void explain_append(Context& context, const Selection& selection, Inputs inputs, TensorRef result);

// `reorder` is what the first input went through, if anything.
void explain_view(Context& context, const Operator& op, Inputs inputs, Outputs outputs,
                  const registry::Conversion* reorder);

}  // namespace opdock::core
