// A block's graph as nested values, for hosts and plugins.
#pragma once

#include "core/blocks/capture.hpp"

namespace opdock::core {

// See od_block_trace. The graph is that for plain tensors of the arguments' shapes and dtypes.
Value describe_trace(Context& context, Block& block, std::span<const od_value> arguments,
                     const Capture::Options& options);

}  // namespace opdock::core
