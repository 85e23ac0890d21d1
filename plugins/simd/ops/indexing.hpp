// What the kernels that take or give indices share.
#pragma once

#include "simd/ops/pass.hpp"

namespace opdock::simd {

// The int64 or int32 index at `address`, counted from the start of `axis` of `shape`.
inline int64_t read_position(const std::byte* address, bool wide, int axis, Ints shape) {
  const int64_t index = wide ? *reinterpret_cast<const int64_t*>(address)
                             : *reinterpret_cast<const int32_t*>(address);
  const int64_t extent = shape[axis];
  if (index < -extent || index >= extent) [[unlikely]] {
    fail(OD_OUT_OF_RANGE, "index ", index, " is out of range for axis ", axis, " of shape ", shape);
  }
  return index < 0 ? index + extent : index;
}

}  // namespace opdock::simd
