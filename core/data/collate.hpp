// Making one batch from samples. The context is within an Entry. Batches go to `device`, or stay
// where their samples are if that is null.
#pragma once

#include "core/data/order.hpp"
#include "core/memory/values.hpp"
#include "core/runtime/context.hpp"

namespace opdock::core {

// Stacks the samples leaf by leaf, into memory of the batch's own. `indices` name them in errors.
OwnedValue collate(Context& context, std::span<const od_value> samples, Ints indices,
                   const Device* device);

// These two take from axis 0 of each tensor in `arrays`. The second gives views.
OwnedValue gather_samples(Context& context, const od_value& arrays, Ints indices,
                          const Device* device);
OwnedValue slice_samples(Context& context, const od_value& arrays, Stretch stretch,
                         const Device* device);

}  // namespace opdock::core
