#include "core/graph/appending.hpp"

#include "core/memory/room.hpp"

namespace opdock::core {

std::optional<Room> planned_room(const Graph& graph, const Node& concat, const Descriptor& first,
                                 const Descriptor& result, int axis) {
  if (first.is_empty() || first.is_opaque() || first.dtype() != result.dtype() ||
      axis >= first.rank() || first.extent(axis) == result.extent(axis)) {
    return std::nullopt;
  }
  const Layout layout = first.layout();
  int64_t outer_stride = 0;
  for (auto at = layout.order.begin(); *at != axis; ++at) {
    if (first.stride(*at) != 0) outer_stride = first.stride(*at);
  }
  Shape shape(first.shape().begin(), first.shape().end());
  shape[axis] = first.stride(axis) > 0 ? outer_stride / first.stride(axis) * first.block(axis) : 0;
  // A window that slides must have far to go before it moves back. One that grows may use it all.
  const bool grows = graph.edges[concat.inputs[0]].source == Edge::Source::kArgument &&
                     std::ranges::count(graph.results, concat.outputs[0]) > 0;
  const int64_t extent = result.extent(axis);
  if (2 * shape[axis] < (grows ? 2 : 3) * extent || shape[axis] > 2 * extent + first.block(axis))
    return room_for(first, layout, axis, extent);
  const Desc whole = Desc::dense(first.dtype(), shape, layout);
  return Room{axis, Descriptor::make(whole, first.device()->processor()), extent};
}

}  // namespace opdock::core
