#include "simd/micro/gemm.hpp"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/gemm.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::linear::HWY_NAMESPACE {
namespace {

constexpr int kRegisters = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 32 : 16;

// The start of each row and column of a tile, at one line of taps.
template <class T, int Rows, int Columns>
struct Line {
  HWY_INLINE Line(const Terms& terms, int64_t plane, int64_t line, const T* const* rows,
                  const T* const* columns) {
    const int64_t row_offset = plane * terms.plane_step.row + line * terms.line_step.row;
    const int64_t column_offset = plane * terms.plane_step.column + line * terms.line_step.column;
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) row[r] = rows[r] + row_offset;
#pragma GCC unroll 8
    for (int c = 0; c < Columns; ++c) column[c] = columns[c] + column_offset;
  }

  const T* row[Rows];
  const T* column[Columns];
};

template <class D, int Rows, int Columns>
struct Accumulators {
  using T = hn::TFromD<D>;

  HWY_INLINE Accumulators() {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Columns; ++i) sum[i] = hn::Zero(D());
  }

  template <bool kBroadcast>
  HWY_INLINE void add(const Line<T, Rows, Columns>& line, Term term) {
    hn::Vec<D> column[Columns];
#pragma GCC unroll 8
    for (int c = 0; c < Columns; ++c) column[c] = hn::LoadU(D(), line.column[c] + term.column);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const T* source = line.row[r] + term.row;
      const auto row = kBroadcast ? hn::Set(D(), *source) : hn::LoadU(D(), source);
#pragma GCC unroll 8
      for (int c = 0; c < Columns; ++c) {
        sum[r * Columns + c] = hn::MulAdd(row, column[c], sum[r * Columns + c]);
      }
    }
  }

  hn::Vec<D> sum[Rows * Columns];
};

template <class T, int Rows, int Columns>
void outer_tile(const Terms& terms, const T* const* rows, const T* const* columns, T* sums) {
  using D = Whole<T>;
  Accumulators<D, Rows, Columns> tile;
  for (int64_t plane = 0; plane < terms.planes; ++plane) {
    for (int64_t index = 0; index < terms.lines; ++index) {
      const Line<T, Rows, Columns> line(terms, plane, index, rows, columns);
      for (const Term term : terms.line) tile.template add<true>(line, term);
    }
  }
  if (terms.continues) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Columns; ++i) {
      tile.sum[i] = hn::Add(tile.sum[i], hn::LoadU(D(), sums + i * kLanesOf<D>));
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Columns; ++i) hn::StoreU(tile.sum[i], D(), sums + i * kLanesOf<D>);
}

template <class T, int Rows, int Columns>
void dot_tile(const Terms& terms, const T* const* rows, const T* const* columns, T* sums) {
  using D = Whole<T>;
  Accumulators<D, Rows, Columns> vectors;
  Accumulators<Single<T>, Rows, Columns> scalars;
  for (int64_t plane = 0; plane < terms.planes; ++plane) {
    for (int64_t index = 0; index < terms.lines; ++index) {
      const Line<T, Rows, Columns> line(terms, plane, index, rows, columns);
      for (size_t first = 0; first < terms.line.size(); first += terms.period) {
        const Term* term = &terms.line[first];
        int64_t k = 0;
        for (; k < terms.adjacent; k += kLanesOf<D>) vectors.template add<false>(line, term[k]);
        for (; k < terms.period; ++k) scalars.template add<false>(line, term[k]);
      }
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Columns; ++i) {
    const T sum = hn::GetLane(hn::SumOfLanes(D(), vectors.sum[i])) + hn::GetLane(scalars.sum[i]);
    sums[i] = terms.continues ? sums[i] + sum : sum;
  }
}

// Every result of a product or a direct convolution leaves through here.
template <class D, class Lanes, class T>
HWY_INLINE void store_run(const Results<T>& results, const Finish<T> finish, const Run& run,
                          const Lanes& lanes) {
  const auto zero = hn::Zero(D());
  const auto lane_bias =
      results.lane_bias != nullptr ? lanes.load(results.lane_bias + run.filter, zero) : zero;
  const T* row_bias = results.row_bias;
  const T* sums = results.sums + (run.lane - results.first_lane);
  const int64_t width = results.width;
  const int64_t target = run.target;
  for (T* row : results.rows) {
    const auto bias = row_bias != nullptr ? hn::Set(D(), *row_bias++) : lane_bias;
    auto value = hn::Add(lanes.load(sums, zero), bias);
    if (finish.residual != nullptr) {
      value = hn::Add(value, lanes.load(finish.residual + (row - finish.y) + target, zero));
    }
    if (finish.rectifies) value = hn::IfThenZeroElse(hn::Lt(value, zero), value);
    lanes.store(value, row + target);
    sums += width;
  }
}

template <class T>
void store(const Results<T>& results, const Finish<T>& finish) {
  for (const Run& run : results.runs) {
    if (run.count == kLanesOf<Whole<T>>) {
      store_run<Whole<T>>(results, finish, run, All<Whole<T>>());
    } else if (run.count == kLanesOf<Half<T>>) {
      store_run<Half<T>>(results, finish, run, All<Half<T>>());
    } else if (run.count == 1) {
      store_run<Single<T>>(results, finish, run, All<Single<T>>());
    } else {
      store_run<Whole<T>>(results, finish, run, Part<Whole<T>>(0, run.count));
    }
  }
}

// The sums, the columns and one row must fit the vector registers, and the addresses of the rows
// and columns the general ones.
constexpr int max_rows(TileKind kind, int columns) {
  if (kind == TileKind::kDot) return columns <= 2 ? 4 : columns <= 4 ? 1 : 0;
  if (columns > 4) return 1;
  return std::min({(kRegisters - columns - 1) / columns, 10 - columns, kMaxTileRows});
}

template <class T, TileKind kKind, int Rows, int Columns>
constexpr void add_tile(Tiles<T>& tiles) {
  tiles.shapes.max_rows[Columns] = max_rows(kKind, Columns);
  if constexpr (Rows > max_rows(kKind, Columns)) {
    tiles.multiply[Rows - 1][Columns - 1] = nullptr;
  } else if constexpr (kKind == TileKind::kDot) {
    tiles.multiply[Rows - 1][Columns - 1] = dot_tile<T, Rows, Columns>;
  } else {
    tiles.multiply[Rows - 1][Columns - 1] = outer_tile<T, Rows, Columns>;
  }
}

template <class T, TileKind kKind, int... kIndex>
constexpr Tiles<T> make_tiles(std::integer_sequence<int, kIndex...> /*shapes*/) {
  Tiles<T> tiles{};
  tiles.shapes.lanes = kKind == TileKind::kOuter ? kLanesOf<Whole<T>> : 1;
  tiles.shapes.usual_columns = kKind == TileKind::kOuter && kRegisters == 32 ? 4 : 2;
  tiles.store = store<T>;
  (add_tile<T, kKind, kIndex / kMaxTileColumns + 1, kIndex % kMaxTileColumns + 1>(tiles), ...);
  return tiles;
}

template <class T, TileKind kKind>
constexpr Tiles<T> kTiles =
    make_tiles<T, kKind>(std::make_integer_sequence<int, kMaxTileRows * kMaxTileColumns>());

template <class T>
const Tiles<T>* find_tiles(TileKind kind) {
  return kind == TileKind::kOuter ? &kTiles<T, TileKind::kOuter> : &kTiles<T, TileKind::kDot>;
}

const Tiles<float>* float_tiles(TileKind kind) { return find_tiles<float>(kind); }
const Tiles<double>* double_tiles(TileKind kind) { return find_tiles<double>(kind); }

}  // namespace
}  // namespace opdock::simd::linear::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd::linear {

HWY_EXPORT(float_tiles);
HWY_EXPORT(double_tiles);

template <>
const Tiles<float>& tiles_of(TileKind kind) {
  return *HWY_DYNAMIC_DISPATCH(float_tiles)(kind);
}

template <>
const Tiles<double>& tiles_of(TileKind kind) {
  return *HWY_DYNAMIC_DISPATCH(double_tiles)(kind);
}

}  // namespace opdock::simd::linear
#endif
