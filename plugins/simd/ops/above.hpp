// Scanning a row for the few elements that pass a threshold.
#pragma once

#include <algorithm>
#include <cstdint>

namespace opdock::simd {

// Calls visit(i) for each element that `passes`, a test that `visit` may tighten. Most blocks have
// none, and the compiler turns the test of a block into a few vector instructions.
template <class T, class Passes, class Visit>
void for_each_passing(const T* row, int64_t begin, int64_t end, const Passes& passes,
                      const Visit& visit) {
  constexpr int64_t kBlock = 32;
  for (int64_t first = begin; first < end; first += kBlock) {
    if (first + kBlock <= end) {
      int32_t found = 0;
      for (int64_t i = 0; i < kBlock; ++i) found |= passes(row[first + i]) ? -1 : 0;
      if (found == 0) continue;
    }
    for (int64_t i = first; i < std::min(first + kBlock, end); ++i) {
      if (passes(row[i])) visit(i);
    }
  }
}

}  // namespace opdock::simd
