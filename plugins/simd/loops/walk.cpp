#include "simd/loops/walk.hpp"

#include <bit>

namespace opdock::simd {
namespace {

// The loop along which an input is contiguous, if that is not the innermost.
std::optional<size_t> transposed_loop(const Nest& nest, Ints sizes) {
  for (size_t operand = 1; operand < sizes.size(); ++operand) {
    if (std::abs(nest.loop(0).strides[operand]) <= sizes[operand]) continue;
    for (size_t i = 1; i < nest.loops.size(); ++i) {
      if (nest.loops[i].strides[operand] == sizes[operand]) return i;
    }
  }
  return std::nullopt;
}

// A long loop along which short rows of the first input lie end to end. Failing that, the innermost
// that makes a tile worth its overhead, or else the longest.
size_t long_loop(const Nest& nest) {
  constexpr int64_t kWorthwhileTile = 128;
  const int64_t row = nest.loop(0).count * nest.loop(0).strides[1];
  for (size_t i = 1; i < nest.loops.size() && row > 0 && row <= kCacheLine; ++i) {
    if (nest.loops[i].strides[1] == row && nest.loops[i].count >= kWorthwhileTile) return i;
  }
  size_t best = 1;
  for (size_t i = 2; i < nest.loops.size(); ++i) {
    if (nest.loops[best].count * nest.loops[0].count >= kWorthwhileTile) break;
    if (nest.loops[i].count > nest.loops[best].count) best = i;
  }
  return best;
}

}  // namespace

Tiling choose_tiling(const Nest& nest, Ints sizes, int64_t elements) {
  const std::optional<size_t> transposed = transposed_loop(nest, sizes);
  Tiling tiling{transposed ? *transposed : long_loop(nest), 1, elements};
  if (transposed) {
    // A short side is taken whole, so that the input is read in one run.
    constexpr int64_t kSide = 32;
    const int64_t side = nest.loop(*transposed).count;
    tiling.columns = elements / std::bit_ceil<uint64_t>(side <= 4 * kSide ? side : kSide);
  }
  tiling.columns = std::min(tiling.columns, nest.loop(0).count);
  tiling.rows = elements / tiling.columns;
  if (!transposed) {
    // Where rows have gaps, the tiles that fill those must still find them in the cache.
    constexpr int64_t kSpan = 8 << 10;
    constexpr int64_t kFewestRows = 64;
    const Offsets strides = nest.loop(tiling.row_loop).strides;
    const int64_t stride = std::max({std::abs(strides[0]), std::abs(strides[1]), int64_t{1}});
    tiling.rows = std::min(tiling.rows, std::max(kSpan / stride, kFewestRows));
  }
  tiling.rows = std::bit_floor<uint64_t>(tiling.rows);
  return tiling;
}

Walk::Walk(const Nest& nest, const Tiling& tiling)
    : rows_(nest.loop(tiling.row_loop)),
      columns_(nest.loop(0)),
      first_{nest.base, std::min(tiling.rows, rows_.count),
             std::min(tiling.columns, columns_.count)} {
  const size_t count = std::max(nest.loops.size(), tiling.row_loop + 1);
  const auto between_tiles = [&](size_t i) {
    const int64_t side = i == 0 ? first_.columns : i == tiling.row_loop ? first_.rows : 1;
    return Loop{ceil_div(nest.loop(i).count, side), nest.loop(i).strides.times(side)};
  };

  // The loop that moves any operand least goes innermost, so that cache lines are finished while
  // they are held. A broadcast operand is small and has no say.
  std::array<int64_t, kMaxLoops> distance;
  std::fill_n(distance.begin(), count, INT64_MAX);
  for (int operand = 0; operand < kMaxOperands; ++operand) {
    const auto repeats = [&](const Loop& loop) { return loop.strides[operand] == 0; };
    if (std::ranges::any_of(nest.loops, repeats)) continue;
    for (size_t i = 0; i < count; ++i) {
      const Loop loop = between_tiles(i);
      if (loop.count > 1) distance[i] = std::min(distance[i], std::abs(loop.strides[operand]));
    }
  }
  std::array<size_t, kMaxLoops> order;
  std::iota(order.begin(), order.begin() + count, 0);
  std::sort(order.begin(), order.begin() + count, [&](size_t a, size_t b) {
    return std::pair(distance[a], a) < std::pair(distance[b], b);
  });

  loops_.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    if (order[i] == 0) column_loop_ = i;
    if (order[i] == tiling.row_loop) row_loop_ = i;
    tile_count_ *= loops_.emplace_back(between_tiles(order[i])).count;
  }
}

int64_t Walk::footprint(int operand, int64_t size) const {
  // A line that no prefetcher foresees costs as much as several that are streamed.
  constexpr int64_t kScatteredLine = 4 * kCacheLine;
  const int64_t step = std::abs(columns_.strides[operand]);
  const int64_t row = std::max(size, first_.columns * std::min(step, kScatteredLine));
  const int64_t row_step = std::abs(rows_.strides[operand]);
  if (row_step < step) return tile_count_ * std::max(row, first_.columns * first_.rows * row_step);
  return tile_count_ * first_.rows * std::max(row, std::min(row_step, kScatteredLine));
}

}  // namespace opdock::simd
