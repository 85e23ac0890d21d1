// Putting tensors on the tape, and taking them off.
#pragma once

#include "core/gradients/tape_entry.hpp"

namespace opdock::core {

// The same values with another link, or with none. It may be a placeholder.
TensorRef relinked(TensorRef tensor, Link link);
// The same in place. A failure leaves `tensor` as it was.
void relink(TensorRef& tensor, Link link);

// With a new leaf that has no gradient yet, or untracked if the mode asks for none.
TensorRef attached(Runtime& runtime, TensorRef tensor, od_grad_mode mode);
// `updated`, attached if `old` was. A new leaf takes over the mode, and the gradient if that fits.
void attach_like(Runtime& runtime, TensorRef& updated, const Link& old);

inline bool wants_gradient(od_grad_mode mode) {
  return mode == OD_GRAD_REPLACE || mode == OD_GRAD_ACCUMULATE;
}
// Throws unless it is one of the OD_GRAD_* constants.
od_grad_mode checked_mode(od_grad_mode mode);

// These give null for a tensor that is not attached.
Leaf* leaf_of(const Tensor& tensor);
TensorRef gradient_of(const Tensor& tensor);
TensorRef take_gradient(const Tensor& tensor);

// What an entry may keep of a tensor: it is untracked, and no host can change it.
TensorRef for_saving(Context& context, Tensor& tensor);

}  // namespace opdock::core
