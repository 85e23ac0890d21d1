// Folds blocks of elements into running totals, for reductions and softmax.
#pragma once

#include "simd/micro/rows.hpp"

namespace opdock::simd {

enum class ReduceKind { kSum, kProd, kMax, kMin, kArgMax, kArgMin };

// Elements of a working dtype, whose columns are contiguous. Rows are kept and depth is reduced.
// Folding *down* keeps the columns too; folding *across* reduces them.
struct Slab {
  struct Strides {
    int64_t row;
    int64_t depth;
    int64_t column;
  };

  const std::byte* data;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Strides strides;
  // The total of a row and column is at `row * pitch + column` down, and at `row` across. The
  // pitch is a multiple of kMaxLanes.
  int64_t pitch;
  // An element's index within the reduced axes, for argmax and argmin. It rises along both.
  int64_t index;
  int64_t index_per_depth;
  int64_t index_per_column;
  // How many bytes ahead to prefetch a slab that is one run of memory, or 0.
  int64_t ahead;
  // Nothing else folds into its totals, and its depth is at most kMaxPlainDepth. Then their values
  // need no start, and no other memory is written, so the pitch is free. Not for argmax or argmin.
  bool alone = false;
};

// Two arrays, with room for a multiple of kMaxLanes.
struct Totals {
  std::byte* values;
  std::byte* extras;  // the int64 indices of extremes, or the rounding errors of sums
};

struct Reducer {
  // The slab's totals begin at `slot`.
  using Function = void (*)(const Slab& slab, Totals totals, int64_t slot);

  void (*start)(Totals totals, int64_t count);
  Function down;
  Function across;
  void (*merge)(Totals totals, Totals others, int64_t count);
  // Folding across sums a row's depth and columns without compensation, so a slab has at most this
  // many of them, and a depth of at most kMaxPlainDepth. One row of depth 1 may be any length.
  int64_t max_across;
};

// As many additions without compensation as cost no accuracy.
inline constexpr int64_t kMaxPlainDepth = 16;
// Any working dtype can count this far.
inline constexpr int64_t kMaxDepthDown = 1 << 16;

Reducer find_reducer(ReduceKind kind, DType dtype);

// Softmax's steps. Each writes a function of every element and its total to `target`, which may be
// the slab's own memory.
struct Normalizer {
  using Function = void (*)(const Slab& slab, bool across, const std::byte* totals,
                            std::byte* target, Slab::Strides strides);
  Function exponentiate;  // exp(x - total)
  Function divide;        // x / total
};

Normalizer find_normalizer(DType dtype);

}  // namespace opdock::simd
