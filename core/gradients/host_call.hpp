// A call as a host makes it: it is added to a trace or runs at once, and may be recorded on the
// tape. Operands may be placeholders. The context is within an Entry, and attributes have been
// checked.
#pragma once

#include "core/eager/selection.hpp"

namespace opdock::core {

// Fills `outputs`, which start null.
void call_or_record(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
                    Outputs outputs);
// For a standard operator.
TensorRef call_or_record(Context& context, std::string_view op, Tensor& input,
                         const od_value& attribute);

// See od_call_update. `targets` are the caller's own references.
void update_or_record(Context& context, const Operator& op, Outputs targets, Inputs others,
                      Attributes attributes);
// The same for real tensors, with nothing traced or recorded. Targets that are attached stay so.
void update_attached(Context& context, const Operator& op, Outputs targets, Inputs others,
                     Attributes attributes);

// See od_tensor_to.
TensorRef convert_or_record(Context& context, Tensor& tensor, const Device* device,
                            const char* layout);

}  // namespace opdock::core
