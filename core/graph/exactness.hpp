// Which float32 weights lose nothing in 16 bits. Most that were trained in 16 bits are exported so.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

// bfloat16 or float16, if every element is such a number. The tensor is on the host.
std::optional<DType> exact_16_bit_dtype(const Tensor& weight);

// Whether the node is a cast that `narrow_weights` has added, and found exact.
inline bool narrows_exactly(const Graph& graph, const Node& node) {
  return node.is("cast") &&
         std::ranges::count(graph.narrowed, std::pair(node.inputs[0], node.outputs[0])) > 0;
}

// Whether the graph's narrowed weights are still exact with these parameters.
bool allow_narrowed_weights(Context& context, const Graph& graph,
                            std::span<const TensorRef> parameters);

// Whether the magnitudes of a dense float32 tensor on the host are all below `limit`.
bool is_below(const Tensor& weight, float limit);

}  // namespace opdock::core
