// Finding the circular buffers in a model's explicit state: `next = concat(state, x)[-n:]`, for the
// whole of a state or for each of the parts that it packs.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

struct Loop {
  int concat;  // the node
  int axis;
  // Its place in the plain state.
  DescriptorRef view;
  int64_t offset;
};

// Empty unless those make up all of `next`, and nothing else reads `state`.
std::vector<Loop> find_loops(const Context& context, const Graph& graph, EdgeId state, EdgeId next);

}  // namespace opdock::core
