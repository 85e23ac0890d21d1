// What the queries of the kernels that run on the loop engine share.
#pragma once

#include "simd/costs.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {

// Offers a pass over `bytes` of memory that takes its inputs as they are. An output that is not
// required in some layout gets the one that free_layout() gives.
template <class FreeLayout>
void offer_pass(Query& query, double bytes, double compute_ns, uint32_t flags,
                const FreeLayout& free_layout) {
  const double serial_ns = common::traffic_ns(query.machine(), bytes) + compute_ns;
  Offer offer{cost::kCallNs + common::threaded_ns(query.machine(), serial_ns),
              flags | OD_OFFER_REAL_TIME};
  if (!query.output().has_layout()) {
    offer.outputs.emplace_back(Desc::dense(query.output(), free_layout()));
  }
  query.offer(offer);
}

// `layout` with a new axis, just outside the one that it displaces.
inline Layout with_axis(Layout layout, int axis) {
  const auto place = axis == 0 ? layout.order.begin() : std::ranges::find(layout.order, axis);
  for (int& other : layout.order) other += other >= axis ? 1 : 0;
  for (od_tile& tile : layout.tiles) tile.axis += tile.axis >= axis ? 1 : 0;
  layout.order.insert(place, axis);
  return layout;
}

inline Layout without_axis(Layout layout, int axis) {
  std::erase(layout.order, axis);
  std::erase_if(layout.tiles, [&](od_tile tile) { return tile.axis == axis; });
  for (int& other : layout.order) other -= other > axis ? 1 : 0;
  for (od_tile& tile : layout.tiles) tile.axis -= tile.axis > axis ? 1 : 0;
  return layout;
}

}  // namespace opdock::simd
