// The two things that touch data: running a prepared kernel, and copying to or from a device.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

// The inputs are as the kernel takes them. Null outputs are allocated.
void launch(Context& context, const Plan& plan, Inputs inputs, Outputs outputs);

// The same where the operands, inputs and then outputs, all have their memory. The caller sees to
// scratch, the order of work and the profiler.
void launch_planned(Context& context, const Plan& plan, std::span<const od_operand> operands,
                    void* scratch, void* queue);

// Between the host and a device, in either direction; the two have the same format. It carries the
// whole range that `source` spans. A copy to the host has finished when it returns.
void transfer(Context& context, const Tensor& source, const Tensor& target);
TensorRef transferred(Context& context, const Tensor& source, const Device& device);

}  // namespace opdock::core
