// Running nodes one by one, as eager calls.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

// The tensor of each edge, or null.
using EdgeValues = std::vector<TensorRef>;

// With the edges that no node makes filled in. `arguments` may be empty.
EdgeValues source_values(const Graph& graph, Inputs arguments,
                         std::span<const TensorRef> parameters);

// Fills in the outputs of `nodes`. What they read or make is dropped after its last use, unless it
// is in `kept`. `after` sees each node's outputs before that.
void evaluate(Context& context, std::span<const Node> nodes, EdgeValues& values,
              const EdgeIds& kept, const std::function<void(const Node&)>& after = {});

// Computes constant edges, with as few of `nodes` as it takes.
EdgeValues evaluate_constants(Context& context, const Graph& graph, std::span<const Node> nodes,
                              std::span<const TensorRef> parameters, const EdgeIds& edges);

}  // namespace opdock::core
