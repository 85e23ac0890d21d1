// What is done to gradients before an optimizer's operator gets them.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

// Scales them all, so that their norm is at most `most`, and gives the norm that they had. Some may
// be null. If it throws, none has changed.
double clip_norm(Context& context, std::vector<TensorRef>& gradients, double most);

// Clipped to [-most, most] unless that is 0, and then with `decay` times the parameter added.
TensorRef clipped_and_decayed(Context& context, Tensor& gradient, double most, Tensor& parameter,
                              double decay);

}  // namespace opdock::core
