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
// that makes a rectangle worth its overhead, or else the longest.
size_t long_loop(const Nest& nest) {
  constexpr int64_t kWorthwhileRectangle = 128;
  const int64_t row = nest.loop(0).count * nest.loop(0).strides[1];
  for (size_t i = 1; i < nest.loops.size() && row > 0 && row <= kCacheLine; ++i) {
    if (nest.loops[i].strides[1] == row && nest.loops[i].count >= kWorthwhileRectangle) return i;
  }
  size_t best = 1;
  for (size_t i = 2; i < nest.loops.size(); ++i) {
    if (nest.loops[best].count * nest.loops[0].count >= kWorthwhileRectangle) break;
    if (nest.loops[i].count > nest.loops[best].count) best = i;
  }
  return best;
}

}  // namespace

RectangleSize choose_tiling(const Nest& nest, Ints sizes, int64_t elements) {
  const std::optional<size_t> transposed = transposed_loop(nest, sizes);
  RectangleSize rectangle_size{transposed ? *transposed : long_loop(nest), 1, elements};
  if (transposed) {
    // A short side is taken whole, so that the input is read in one run.
    constexpr int64_t kSide = 32;
    const int64_t side = nest.loop(*transposed).count;
    rectangle_size.columns = elements / std::bit_ceil<uint64_t>(side <= 4 * kSide ? side : kSide);
  }
  rectangle_size.columns = std::min(rectangle_size.columns, nest.loop(0).count);
  rectangle_size.rows = elements / rectangle_size.columns;
  if (!transposed) {
    // Where rows have gaps, the rectangles that fill those must still find them in the cache.
    constexpr int64_t kSpan = 8 << 10;
    constexpr int64_t kFewestRows = 64;
    const OperandOffsets strides = nest.loop(rectangle_size.row_loop).strides;
    const int64_t stride = std::max({std::abs(strides[0]), std::abs(strides[1]), int64_t{1}});
    rectangle_size.rows = std::min(rectangle_size.rows, std::max(kSpan / stride, kFewestRows));
  }
  rectangle_size.rows = std::bit_floor<uint64_t>(rectangle_size.rows);
  return rectangle_size;
}

Walk::Walk(const Nest& nest, const RectangleSize& rectangle_size)
    : rows_(nest.loop(rectangle_size.row_loop)),
      columns_(nest.loop(0)),
      first_{nest.base, std::min(rectangle_size.rows, rows_.count),
             std::min(rectangle_size.columns, columns_.count)} {
  const size_t count = std::max(nest.loops.size(), rectangle_size.row_loop + 1);
  const auto between_rectangles = [&](size_t i) {
    const int64_t side = i == 0 ? first_.columns : i == rectangle_size.row_loop ? first_.rows : 1;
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
      const Loop loop = between_rectangles(i);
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
    if (order[i] == rectangle_size.row_loop) row_loop_ = i;
    rectangle_count_ *= loops_.emplace_back(between_rectangles(order[i])).count;
  }
}

int64_t Walk::footprint(int operand, int64_t size) const {
  // A line that no prefetcher foresees costs as much as several that are streamed.
  constexpr int64_t kScatteredLine = 4 * kCacheLine;
  const int64_t step = std::abs(columns_.strides[operand]);
  const int64_t row = std::max(size, first_.columns * std::min(step, kScatteredLine));
  const int64_t row_step = std::abs(rows_.strides[operand]);
  if (row_step < step)
    return rectangle_count_ * std::max(row, first_.columns * first_.rows * row_step);
  return rectangle_count_ * first_.rows * std::max(row, std::min(row_step, kScatteredLine));
}

}  // namespace opdock::simd
