// One graph that does what several calls of another do.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

// Its arguments and results have a new first axis of `width`, outside the layouts that `arguments`
// and the results' last nodes name. Throws OD_UNSUPPORTED for a node that it has no rule for.
Graph batched(Context& context, Graph graph, std::span<const DescriptorRef> arguments,
              int64_t width);

}  // namespace opdock::core
