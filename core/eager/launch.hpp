// The two things that touch data: running a prepared kernel, and copying to or from a device.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

// The inputs are as the kernel takes them. Null outputs are allocated.
void launch(Context& context, const Selection& selection, Inputs inputs, Outputs outputs);

// For kernels whose operands all have their memory. The caller fills those in, inputs and then
// outputs in one array.
inline od_frame empty_frame(const Dispatcher& dispatcher, void* scratch, void* queue) {
  auto frame = sized<od_frame>();
  frame.threads = dispatcher.machine().threads;
  frame.scratch = scratch;
  frame.queue = queue;
  frame.pool = &dispatcher.pool();
  frame.allocate_output = [](const od_frame* /*frame*/, int32_t index, const int64_t* /*shape*/) {
    return guard(od_get_api(), [&] {
      fail(OD_FAILED, "output ", index, " is not one that waits for its shape");
    });
  };
  return frame;
}

// Runs and counts the kernel. The caller sees to the order of work, and to the profiler.
void launch(Context& context, const Selection& selection, od_frame& frame);

// Between the host and a device, in either direction; the two have the same format. It carries the
// whole range that `source` spans. A copy to the host has finished when it returns.
void transfer(Context& context, const Tensor& source, const Tensor& target);
TensorRef transferred(Context& context, const Tensor& source, const Device& device);

}  // namespace opdock::core
