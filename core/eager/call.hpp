// Calling an operator eagerly. The context is within an Entry, and attributes have been checked.
#pragma once

#include "core/eager/selection.hpp"

namespace opdock::core {

// Fills `outputs`, which start null.
void call_eagerly(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
                  Outputs outputs);
TensorRef call_eagerly(Context& context, const Operator& op, Tensor& input, Attributes attributes);

// See od_call_into.
void call_into(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
               Outputs outputs);

// Replaces `targets`, which are the caller's own references, by the results: in place where that
// cannot be told. One that is overwritten keeps its link. `inputs` starts with the targets.
void update_values(Context& context, const Operator& op, Outputs targets, Inputs inputs,
                   Attributes attributes);

// Selects for the call, executes it and tells the observer. Outputs are as for execute.
void dispatch(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
              Outputs outputs);

// Throws unless results may be written into `outputs`. `name` starts the message.
void check_destinations(std::string_view name, Inputs inputs, Outputs outputs);

// Whether an OD_OP_VIEW operator has nothing to turn to where it gives no view, but a reorder.
bool is_only_a_view(const Context& context, const Operator& op);

// Runs the shape rule, and fills `outputs` if it gives views.
bool make_views(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
                Outputs outputs);

}  // namespace opdock::core
