// A backward pass over the tape. The context may be tracing.
#pragma once

#include <functional>

#include "core/gradients/tape_entry.hpp"

namespace opdock::core {

struct Seed {
  Link output;
  TensorRef upstream;  // with the output's shape and dtype
};

struct PassOptions {
  bool keeps_record = false;
  // Gives the tensor that a rule gets for one that an entry has saved.
  std::function<TensorRef(const TensorRef& saved)> stand_in{};
};

// The gradient of each target; null for zeros.
std::vector<TensorRef> propagate(Context& context, std::span<const Seed> seeds,
                                 std::span<const Link> targets, const PassOptions& options);

// Every entry that these follow from, the earliest first, but for those behind an entry that
// `is_boundary`.
std::vector<TapeEntry*> entries_behind(std::span<const Link> links,
                                       bool (*is_boundary)(const TapeEntry&));

// See od_backward and od_gradients. `upstream` is empty or as long as `outputs`, and may have
// nulls.
void backward(Context& context, Inputs outputs, Inputs upstream, bool keeps_record);
std::vector<TensorRef> gradients(Context& context, Inputs outputs, Inputs upstream, Inputs inputs,
                                 bool keeps_record);
// See od_tensor_set_gradient.
void set_gradient(Context& context, const Tensor& tensor, Tensor* gradient);

// In the order of axes and the blocks of `desc`. One that has those already may keep its gaps.
TensorRef in_layout_of(Context& context, TensorRef gradient, const Descriptor& desc);

}  // namespace opdock::core
