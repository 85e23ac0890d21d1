// The storage that a planned concat counts on, when its first operand is the result of an earlier
// one.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

// The storage that `first` is a window of, if its strides show enough room for `result`; otherwise
// fresh room. Fed back, a result then keeps its strides. None if it cannot append along `axis`.
std::optional<Room> planned_room(const Graph& graph, const Node& concat, const Descriptor& first,
                                 const Descriptor& result, int axis);

}  // namespace opdock::core
