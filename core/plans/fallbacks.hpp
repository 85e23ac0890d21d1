// A model that spends most of its time in fallbacks says so, whatever the policy allows.
#pragma once

#include "core/plans/plan.hpp"

namespace opdock::core {

// Goes by the estimates of `plan`; if that is null, of the nodes as eager calls.
void warn_of_slow_fallbacks(Context& context, const Graph& graph, const Plan* plan);

}  // namespace opdock::core
