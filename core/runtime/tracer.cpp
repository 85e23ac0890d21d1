#include "core/runtime/tracer.hpp"

namespace opdock::core {

Tensor& resolve(Context& context, Tensor& placeholder) {
  const Placeholder& state = *placeholder.placeholder();
  if (state.trace != nullptr && state.trace == context.trace) {
    context.trace->abandon("it uses a tensor that it has stored");
  }
  if (!state.value) {
    fail(OD_INVALID_ARGUMENT, "the tensor has no elements: ",
         state.trace != nullptr ? "another context is tracing it"
                                : "the traced call that made it failed");
  }
  return *state.value;
}

}  // namespace opdock::core
