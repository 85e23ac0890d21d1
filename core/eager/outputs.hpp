// Results that the host wants in memory of its own.
#pragma once

#include "core/memory/values.hpp"
#include "core/runtime/context.hpp"

namespace opdock::core {

// Copies the tensors of `result` into `outputs`, and gives OD_NONE.
od_value deliver(Context& context, const OwnedValue& result, Outputs outputs);

// Throws unless a block whose result has `results` can write them into `outputs`.
void check_outputs(registry::Descriptors results, Outputs outputs);

}  // namespace opdock::core
