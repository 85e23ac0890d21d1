// Which partitioner, if any, each node of a graph goes to.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

struct Assignment {
  const registry::Partitioner* partitioner = nullptr;
  int32_t group = 0;
  double cost_ns = 0;
  double kernel_ns = 0;                  // what kernels would take instead
  const registry::Rule* rule = nullptr;  // that sends it there
  bool is_preferred = false;
};

// Asks the partitioners, and applies the policy to each node. It notes the claims that lose. Throws
// if a rule that is not optional names a partitioner that declines.
std::vector<Assignment> assign_nodes(Context& context, Graph& graph, bool is_open);

// Splits the nodes into convex sets, each of one partitioner and group or else a single node, in an
// order in which they can run.
std::vector<std::vector<int>> convex_sets(const Graph& graph, std::span<const Assignment> assigned);

}  // namespace opdock::core
