// A call as a host makes it: it is traced or runs at once, and may be recorded for gradients.
// Operands may be placeholders. The context is within an Entry, and attributes have been checked.
#pragma once

#include "core/eager/selection.hpp"

namespace opdock::core {

// Fills `outputs`, which start null.
void perform(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
             Outputs outputs);
// For a standard operator.
TensorRef perform(Context& context, std::string_view op, Tensor& input, const od_value& attribute);

// See od_call_update. `targets` are the caller's own references.
void perform_update(Context& context, const Operator& op, Outputs targets, Inputs others,
                    Attributes attributes);
// The same for real tensors, with nothing traced or recorded. Targets that are attached stay so.
void update_attached(Context& context, const Operator& op, Outputs targets, Inputs others,
                     Attributes attributes);

// See od_tensor_to.
TensorRef perform_to(Context& context, Tensor& tensor, const Device* device, const char* layout);

}  // namespace opdock::core
