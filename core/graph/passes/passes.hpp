// The passes over a graph, in the order in which they run. Each takes time in proportion to the
// graph.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

// Removes the nodes that no result needs. Random ones stay, since they move the counter.
void drop_dead(Graph& graph);

// Makes one node of a GELU, an attention or a quantized product that is spelled out, and has a
// channel shuffle keep its channels last.
void rewrite_idioms(Context& context, Graph& graph);

// Has elementwise operators and convolutions compute only the window that later slices keep.
void push_slices(Context& context, Graph& graph);

// Moves a constant scale and shift for each channel, such as a batch norm, into the convolution
// before, or else into another scale and shift. Those with extreme values stay where they are.
void fold_scales(Context& context, Graph& graph, std::span<const TensorRef> parameters);

// Has products read large weights in 16 bits where that loses nothing, or in what the policy asks.
void narrow_weights(Context& context, Graph& graph, std::span<const TensorRef> parameters);

// Moves the nodes that follow from parameters and constants alone to `graph.folded`.
void fold_constants(Graph& graph);

// Replaces the subgraphs that plugins claim, where that saves time.
void fuse(Context& context, Graph& graph);

// Gives every edge its layout: for the least cost in all if `looks_ahead`, or else node by node, as
// eager calls would. Concats append to those of the first `arguments` that have room. False if some
// node has no kernel.
bool choose_layouts(Context& context, Graph& graph, Inputs arguments, bool looks_ahead);

}  // namespace opdock::core
