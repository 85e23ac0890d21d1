// Lists of indices that a decomposition works out on the host.
#pragma once

#include "opdock/cpp/tensor.hpp"

namespace opdock::ops {

// Zeros to fill in. The limit on memory does not see a vector, so a long one is first asked for as
// a tensor.
inline Shape index_list(int64_t count) {
  constexpr int64_t kLong = 1 << 20;
  if (count > kLong) zeros({count}, DType::kInt64);
  return Shape(count);
}

}  // namespace opdock::ops
