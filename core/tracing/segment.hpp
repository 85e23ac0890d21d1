// A trace is a row of segments. One ends where a size or a branch follows from data.
#pragma once

#include "core/graph/traced_graph.hpp"
#include "core/memory/values.hpp"

namespace opdock::core {

// What one call has computed so far.
struct Carried {
  explicit Carried(Inputs leaves) : tensors(leaves.begin(), leaves.end()) {}

  // The call's leaves, then the results of each segment and of its cut. Null once it is dead.
  std::vector<TensorRef> tensors;
  Shape sizes;  // of the terms
};

using Slots = std::vector<int>;  // among a Carried's tensors

// What runs between two segments, because nothing can tell beforehand what shapes it gives.
struct Cut {
  Slots operands;
  std::function<OwnedValue(Context& context, Inputs operands)> run;
};

struct Segment {
  std::shared_ptr<const TracedGraph> traced;
  Slots arguments;             // none if it is the only segment, which takes the leaves
  size_t parameter_count = 0;  // it reads only the first ones of the trace
  size_t live_count = 0;       // so many of its last arguments are parameters
  std::optional<Cut> cut{};    // none for the last
  Slots dying{};               // no later segment reads these
  OwnedValue given{};          // what the cut before it gave when it was traced, with null tensors
};

// The part of `graph` from node `first` on, with the constants that it reads from before, and edges
// of its own. Each argument of `graph` names a slot.
Segment extract_segment(const Graph& graph, std::span<const int> producers, size_t first,
                        const EdgeIds& results, TracedGraph sizes);

// As int64. It has few elements, of int64, int32 or bool.
Shape read_integers(Context& context, Tensor& tensor);

}  // namespace opdock::core
