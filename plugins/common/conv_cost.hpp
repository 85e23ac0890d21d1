// A cost that the convolutions share which read their input in place, a line at a time.
#pragma once

#include "opdock/cpp/signature.hpp"

namespace opdock::common {

// A factor, as measured, for weights that overflow a core's cache while a batch of images passes.
inline double slowdown_in_batches(const od_machine& machine, const DescView& weight,
                                  const DescView& y) {
  const bool has_images = y.extent(0) > 1 && element_count(y.shape().subspan(2)) >= 16;
  return has_images && weight.bytes() > machine.l2_bytes ? 1.2 : 1;
}

}  // namespace opdock::common
