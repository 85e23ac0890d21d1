// Carrying out a selection: its conversions, its kernel or its decomposition.
#pragma once

#include "core/base/stack_array.hpp"
#include "core/runtime/context.hpp"

namespace opdock::core {

// A call as the dispatcher sees it. It borrows its arguments.
class Request {
 public:
  // The outputs are either all null, or all tensors to write into.
  Request(const Operator& op, Inputs inputs, Attributes attributes, Outputs outputs = {},
          registry::Origin origin = registry::Origin::kCaller)
      : descs_(inputs.size() + outputs.size()) {
    const Descriptor** next = &descs_[0];
    for (const Tensor* input : inputs) *next++ = &input->desc();
    call = {&op, {&descs_[0], inputs.size()}, attributes, {}, 0, origin};
    if (!outputs.empty() && outputs[0]) {
      for (size_t i = 0; i < outputs.size(); ++i) next[i] = &outputs[i]->desc();
      call.outputs = {next, outputs.size()};
    }
    for (size_t i = 0; op.weights != 0 && i < inputs.size(); ++i) {
      if (op.is_weight(i) && inputs[i]->storage().is_constant()) {
        call.constant_weights |= uint64_t{1} << i;
      }
    }
  }

  Call call;

 private:
  StackArray<const Descriptor*> descs_;
};

// Null outputs receive the results; others are written into, as the selection required.
void run_selection(Context& context, const SelectionRef& selection, Inputs inputs, Outputs outputs);

// Runs the operator's decomposition, and checks what it gives. The outputs start null.
void decompose(Context& context, const Call& call, const registry::Inference& inference,
               Inputs inputs, Outputs outputs);

// Cached in the weight's own storage, so the cache holds no reference to that and dies with it.
TensorRef convert_weight(Context& context, const registry::Route& route, Tensor& weight);

inline void check_result_count(const Operator& op, size_t results, size_t asked) {
  if (results != asked) [[unlikely]]
    fail(OD_INVALID_ARGUMENT, op.name, ": gives ", results, " results, not ", asked);
}

// Copies `source` into `target`, of the same shape and dtype, where the host did not call `copy`.
void copy_into(Context& context, Tensor& source, TensorRef target, registry::Origin origin);

void count_reorder(Context& context, const Descriptor& desc);

}  // namespace opdock::core
