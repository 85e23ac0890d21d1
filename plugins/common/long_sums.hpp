// What keeps the error of a float sum from growing with its length; see docs/operators.md.
#pragma once

#include <cstdint>

namespace opdock::common {

// A kernel takes a longer sum in parts, or declines it.
inline constexpr int64_t kLongestPlainSum = 1 << 14;

}  // namespace opdock::common
