// cumsum along time, which goes on from the total of all earlier frames.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

// Zeros for one frame of that result. Floats are summed in float64, since a signal may be endless.
TensorRef first_total(Context& context, const Descriptor& result, int axis);
// Gives the sums in `dtype`, and moves `total` on.
TensorRef running_sum(Context& context, Tensor& frames, int axis, DType dtype, TensorRef& total);

}  // namespace opdock::core
