// The nodes of one partition, as a graph of their own.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

struct Subgraph {
  // `nodes` are in order. `uses` are those of `whole`.
  Subgraph(const Graph& whole, std::span<const int> nodes, std::span<const int> uses);

  Graph graph;  // its results are the partition's outputs, and it holds no tensor
  EdgeIds inputs;
  EdgeIds constants;
  EdgeIds in_whole;  // for each edge
};

// All that a compiler could tell about it but its constants' elements, as text. With `at_any_size`,
// without the extents of the other edges.
std::string recipe_of(const Context& context, const Subgraph& subgraph, bool at_any_size);

// The results at other sizes of the inputs. Throws an error that `is_misfit` if a shape rule does,
// or if the canonical attributes of a node would no longer be those that were compiled.
std::vector<DescriptorRef> results_at(const Subgraph& subgraph, const od_signature& call,
                                      const Device& cpu);

}  // namespace opdock::core
