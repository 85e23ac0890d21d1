// The pass that hands subgraphs to plugins' compilers.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

struct Partitioning {
  std::vector<std::shared_ptr<const void>> partitions;  // the graph runs only while these are held
  bool needs_this_size = false;
};

// Whether there is a partitioner, and the graph is one that it may be shown.
bool may_partition(Context& context, const Graph& graph);

// Replaces each set of nodes that a partitioner gets by one node, and compiles it. That has the
// constants' present values in it.
Partitioning partition(Context& context, Graph& graph, std::span<const TensorRef> parameters,
                       bool is_open);

}  // namespace opdock::core
