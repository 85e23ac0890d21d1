// Some ways to write a model hide that it treats time as a stream can.
#pragma once

#include "core/graph/evaluate.hpp"

namespace opdock::core {

// Replaces them with nodes that have a rule along time, and give the same. `axes` has the time axis
// of each edge, or kNone, and `constants` the values of the constants that the signal meets.
void rewrite_idioms(Context& context, Graph& graph, std::span<const int> axes,
                    const EdgeValues& constants);

}  // namespace opdock::core
