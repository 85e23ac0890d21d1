// Tracing a block for a use other than calling it: its graph is all that is wanted.
#pragma once

#include "core/blocks/block_trace.hpp"

namespace opdock::core {

struct Capture {
  // Its sources are arguments and literals. Each parameter has become a literal with the value that
  // it has now.
  Graph graph;
  std::vector<std::string> literal_names;  // a parameter's path; empty for any other
  OwnedValue result;                       // with null tensors
};

// Runs forward on `arguments`, whose tensors are, depth first, the graph's arguments. Where
// `stand_ins` has a descriptor, that replaces the tensor's own; where it has null, the tensor is a
// constant. What would make a hybridized call eager throws OD_UNSUPPORTED. An operator that `keeps`
// refuses is decomposed if it can be; without `keeps`, the kernels decide.
Capture capture(Context& context, Block& block, std::span<const od_value> arguments,
                std::span<const DescriptorRef> stand_ins, const Trace::Keeps& keeps = {});

}  // namespace opdock::core
