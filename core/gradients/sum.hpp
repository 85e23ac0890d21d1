// Adding to the gradient of a tensor. `sum` is null for zeros, and is written in place where
// nothing else holds it, so that a part costs its own size and not the tensor's.
#pragma once

#include "core/gradients/part.hpp"

namespace opdock::core {

// One element, seen in the shape of `like`.
TensorRef filled(Context& context, const Descriptor& like, double value);

void add_whole(Context& context, TensorRef& sum, TensorRef gradient);
// `desc` is that of the whole tensor.
void add_part(Context& context, TensorRef& sum, const Descriptor& desc, const Part& part,
              TensorRef gradient);
void add_rows(Context& context, TensorRef& sum, const Descriptor& desc, const Rows& rows);

// Zeroes what the call `update` has replaced. `indices` are a scatter's, or else null.
void clear_replaced(Context& context, TensorRef& sum, const CallEntry& update, Tensor* indices);

}  // namespace opdock::core
