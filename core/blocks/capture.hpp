// Tracing a block for a use other than calling it: its graph is all that is wanted.
#pragma once

#include "core/blocks/block_trace.hpp"

namespace opdock::core {

struct Capture {
  struct Options {
    // An operator that it refuses is decomposed if it can be. Without it, the kernels decide.
    Trace::Keeps keeps{};
    bool follows_sizes = false;
    bool shows_lengths = false;
    bool is_for_export = false;
  };
  // Its sources are arguments and literals. Each parameter has become a literal with the value that
  // it has now.
  Graph graph;
  std::vector<std::string> literal_names;  // a parameter's path; empty for any other
  OwnedValue result;                       // with null tensors
  std::vector<SizeTerm> sizes;             // what the nodes' traced sizes are
  bool holds_at_any_size = false;
};

// Runs forward on `arguments`, whose tensors are, depth first, the graph's arguments. Where
// `stand_ins` has a descriptor, that replaces the tensor's own; where it has null, the tensor is a
// constant. What would make a hybridized call eager throws OD_UNSUPPORTED.
Capture capture(Context& context, Block& block, std::span<const od_value> arguments,
                std::span<const DescriptorRef> stand_ins, const Capture::Options& options = {});

}  // namespace opdock::core
