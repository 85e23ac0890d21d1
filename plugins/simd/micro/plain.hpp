// The row functions that are the same for every Highway target.
#pragma once

#include "simd/micro/rows.hpp"

namespace opdock::simd {

// An elementwise operator on a working dtype, or null.
RowFunction find_plain(std::string_view op, DType dtype);

}  // namespace opdock::simd
