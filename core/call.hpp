// Calling an operator eagerly. The context is within an Entry, and attributes have been checked.
#pragma once

#include "core/execute.hpp"

namespace opdock::core {

// Fills `outputs`, which start null.
void call(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
          Outputs outputs);
TensorRef call(Context& context, const Operator& op, Tensor& input, Attributes attributes);

// See od_call_into.
void call_into(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
               Outputs outputs);

// See od_call_update. Returns inputs[0] itself if it wrote in place.
TensorRef update(Context& context, const Operator& op, Inputs inputs, Attributes attributes);

// Plans the call, executes it and tells the observer. Outputs are as for execute.
void dispatch(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
              Outputs outputs);

// Runs the shape rule, and fills `outputs` if it gives views.
bool make_views(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
                Outputs outputs);

}  // namespace opdock::core
