// What follows from a stream's controls alone is computed when one is set, not at each push.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

// The controls are the last of the graph's arguments, from `first` up to `end`. The result takes
// just those, and `graph` then takes its results, plain, as further arguments. None if there is no
// such work.
std::optional<Graph> hoist_controls(Context& context, Graph& graph, int first, int end);

}  // namespace opdock::core
