// Taking the fingerprint of a stream's model.
#pragma once

#include "core/streams/analysis/request.hpp"
#include "core/streams/analysis/timing.hpp"
#include "core/streams/push/fingerprint.hpp"

namespace opdock::core {

// The graph was traced with has_time_rule; `literal_names` are as in a Capture. `timed` is empty,
// or has each of its nodes in the form that no length affects.
Fingerprint fingerprint_of(Context& context, const StreamRequest& request, const Graph& graph,
                           std::span<const std::string> literal_names,
                           std::span<const TimedNode> timed = {});

}  // namespace opdock::core
