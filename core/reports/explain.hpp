// Telling a context's observer how a call ran. docs/policy.md gives the format.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

// One step that an operand went through.
struct Conversion {
  registry::Step step;
  bool of_output;
  size_t operand;
};

struct RecordedOperand {
  const Descriptor* desc;
  int64_t id;
  bool is_constant;
};

// A kernel of a planned graph, where a conversion that several need is made only for the first.
void record_planned(Context& context, const Plan& plan, const char* how,
                    std::span<const RecordedOperand> inputs,
                    std::span<const RecordedOperand> outputs,
                    std::span<const Conversion> conversions);

void record_plan(Context& context, const Plan& plan, Inputs inputs, Outputs outputs);

// `plan` is the one that wrote all the inputs but the first.
void record_append(Context& context, const Plan& plan, Inputs inputs, TensorRef result);

// `reorder` is what the first input went through, if anything.
void record_view(Context& context, const Operator& op, Inputs inputs, Outputs outputs,
                 const registry::Step* reorder);

}  // namespace opdock::core
