// The loops next to the micro-kernels, which every driver shares, and what those loops cost.
#pragma once

#include "common/long_sums.hpp"
#include "opdock/cpp/signature.hpp"
#include "simd/cache_line.hpp"
#include "simd/costs.hpp"
#include "simd/micro/gemm.hpp"
#include "simd/micro/rows.hpp"

namespace opdock::simd {

inline constexpr int64_t kFloatBytes = sizeof(float);
// A sum is cut only between runs, so no table has longer ones.
inline constexpr int64_t kLongestRun = 128;
// In parts of this length, the error of a sum does not grow with its terms.
inline constexpr int64_t kLongestPart = common::kLongestPlainSum / 4;

// The third spatial axis of a window, which the micro-kernels leave to their callers.
struct Planes {
  int64_t count = 1;
  int64_t a_step = 0;
  int64_t b_step = 0;
};

// All the terms of one result.
struct Sum {
  Terms terms{};
  Planes planes{};

  int64_t count() const { return terms.count * terms.lines * planes.count; }
};

// Calls visit(terms, a, b) for parts of about `longest` terms, which start at those offsets.
template <class Visit>
void for_each_part(const Sum& sum, int64_t longest, const Visit& visit) {
  const Terms& all = sum.terms;
  const int64_t most_lines = std::max<int64_t>(longest / all.count, 1);
  const int64_t even = ceil_div(all.count, ceil_div(all.count, longest) * kMaxLanes) * kMaxLanes;
  for (int64_t plane = 0; plane < sum.planes.count; ++plane) {
    in_pieces({0, all.lines}, most_lines, [&](Interval lines) {
      Terms part = all;
      part.lines = lines.size();
      const int64_t a = plane * sum.planes.a_step + lines.begin * all.a_line;
      const int64_t b = plane * sum.planes.b_step + lines.begin * all.b_line;
      for (int64_t done = 0; done < all.count; done += part.count) {
        if (all.runs == &kEndlessRun) {
          part.count = std::min(even, all.count - done);
          visit(part, a + done * all.a_step, b + done * all.b_step);
          continue;
        }
        const Run* next = part.runs;
        for (part.count = 0; part.count < even && done + part.count < all.count; ++next)
          part.count = std::min(part.count + next->count, all.count - done);
        visit(part, a, b);
        part.runs = next;
      }
    });
  }
}

// Runs the fewest tiles that cover `rows`, whose heights differ by at most one.
template <class T>
void multiply_rows(const MicroKernels<T>& kernels, const Tile& tile, const TileData<T>& data,
                   Interval rows) {
  const int64_t vectors = kernels.vectors_of(tile.columns);
  const int64_t most = kernels.most_rows[vectors];
  if (rows.size() <= most) {
    if (rows.size() > 0) kernels.of(rows.size(), vectors)(tile, data, rows);
    return;
  }
  const int64_t tiles = ceil_div(rows.size(), most);
  const int64_t height = rows.size() / tiles;
  const int64_t middle = rows.begin + rows.size() % tiles * (height + 1);
  if (middle > rows.begin) kernels.of(height + 1, vectors)(tile, data, {rows.begin, middle});
  kernels.of(height, vectors)(tile, data, {middle, rows.end});
}

// Has the tiles that cover `rows` fetch as many bytes as their own weights have, over `divisor`.
template <class T>
Prefetch weights_ahead(const MicroKernels<T>& kernels, int64_t width, int64_t rows, const T* start,
                       int64_t divisor = 1) {
  const int64_t tiles = ceil_div(rows, kernels.most_rows[kernels.vectors_of(width)]);
  return {reinterpret_cast<const std::byte*>(start),
          std::min<int64_t>(ceil_div(width * sizeof(T), tiles * divisor),
                            kCacheLine / terms_per_prefetch(kernels.lanes))};
}

// The parts add up in y, so that the weights of each stay in the cache for all the rows.
template <class T>
[[gnu::noinline]] void multiply_parts(const MicroKernels<T>& kernels, Tile tile, const Sum& sum,
                                      TileData<T> data, Interval rows, int64_t longest) {
  const Finish<T> whole = data.finish;
  const Offsets start{.x = tile.a, .w = tile.b};
  int64_t left = sum.count();
  for_each_part(sum, longest, [&](const Terms& part, int64_t a, int64_t b) {
    const bool is_first = left == sum.count();
    left -= part.count * part.lines;
    data.finish = left == 0 ? whole : Finish<T>{.scale = whole.scale};
    data.finish.addend = is_first ? whole.addend : data.y;
    tile.terms = part;
    tile.a = start.x + a;
    tile.b = start.w + b;
    multiply_rows(kernels, tile, data, rows);
  });
}

// Runs the tiles of a sum that may be long. Its terms are those of `tile`, over some planes.
template <class T>
void multiply_sum(const MicroKernels<T>& kernels, const Tile& tile, const Planes& planes,
                  const TileData<T>& data, Interval rows, int64_t longest = kLongestPart) {
  const int64_t count = tile.terms.count * tile.terms.lines;
  if (count == 0 || (planes.count == 1 && count <= longest))
    return multiply_rows(kernels, tile, data, rows);
  multiply_parts(kernels, tile, {tile.terms, planes}, data, rows, longest);
}

// One core's time for the tiles that cover `rows` by `vectors`, with their stores.
inline double tile_cycles(const TileShapes& shapes, int64_t rows, int64_t vectors, double terms) {
  if (rows == 0 || vectors == 0) return 0;
  const int64_t across = ceil_div(vectors, shapes.vectors_for(rows));
  const int64_t down = ceil_div(rows, std::max(shapes.most_rows[ceil_div(vectors, across)], 1));
  const double height = static_cast<double>(rows) / static_cast<double>(down);
  const double width = static_cast<double>(vectors) / static_cast<double>(across);
  const double term = std::max({height * width / 2, (height + width) / 2, cost::kMultiplyLatency});
  return static_cast<double>(across * down) *
         (cost::kTileCycles + height * width * cost::kStoreCycles +
          terms * term / cost::kEfficiency);
}

// The same for the depthwise micro-kernel.
inline double sliding_cycles(int64_t vectors, int64_t taps) {
  return static_cast<double>(vectors) *
         (static_cast<double>(taps) * cost::kSlidingTapCycles + cost::kStoreCycles);
}

// Keeps rows or planes of so many floats out of each other's cache sets.
inline int64_t padded_pitch(int64_t floats) {
  constexpr int64_t kLine = kCacheLine / kFloatBytes;
  return (ceil_div(floats, kLine) | 1) * kLine;
}

}  // namespace opdock::simd
