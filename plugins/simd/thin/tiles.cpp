#include "simd/thin/tiles.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/thin/tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::thin::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
// Thin layers seldom have the filters to fill wider vectors.
using D = hn::CappedTag<float, 8>;
using V = hn::Vec<D>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(D()));

// For results that are not whole vectors side by side.
HWY_NOINLINE void finish_singly(const Tile& tile, const Operands& operands, const float* sums,
                                int rows, int width) {
  for (int64_t i = 0; i < tile.filters; ++i) {
    const int64_t filter = tile.first_filter + i;
    const float bias = operands.bias != nullptr ? operands.bias[filter] : 0;
    const float slope =
        operands.slope != nullptr ? operands.slope[operands.has_one_slope ? 0 : filter] : 1;
    const hn::CappedTag<float, 1> one;
    for (int r = 0; r < rows; ++r) {
      const int64_t at = tile.y + r * tile.y_row + i * tile.y_filter;
      float sum = sums[r * width + i] + bias;
      if (operands.residual != nullptr) sum += operands.residual[at];
      // A branch on the sign would be mispredicted half the time.
      const auto value = hn::Set(one, sum);
      const auto below = hn::Set(one, operands.rectifies ? 0 : sum * slope);
      operands.y[at] = hn::GetLane(hn::IfThenElse(hn::Lt(value, hn::Zero(one)), below, value));
    }
  }
}

template <int kRows, int kVectors>
struct Sums {
  // Sets each to change(sum, row, first lane).
  template <class Change>
  HWY_INLINE void update(const Change& change) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) all[r][v] = change(all[r][v], r, v * kLanes);
    }
  }

  HWY_INLINE void store(float* to, int64_t row_step) {
    update([&](V sum, int r, int lane) HWY_ATTR {
      hn::StoreU(sum, D(), to + r * row_step + lane);
      return sum;
    });
  }

  HWY_INLINE void finish(const Tile& tile, const Operands& operands) {
    const int64_t y_row = tile.y_row;
    if (operands.bias != nullptr) {
      const float* bias = operands.bias + tile.first_filter;
      update([&](V sum, int /*r*/, int lane)
                 HWY_ATTR { return hn::Add(sum, hn::LoadU(D(), bias + lane)); });
    }
    if (operands.residual != nullptr) {
      const float* residual = operands.residual + tile.y;
      update([&](V sum, int r, int lane)
                 HWY_ATTR { return hn::Add(sum, hn::LoadU(D(), residual + r * y_row + lane)); });
    }
    if (operands.rectifies) {
      update([&](V sum, int /*r*/, int /*lane*/)
                 HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(D())), sum); });
    } else if (operands.slope != nullptr) {
      update([&](V sum, int /*r*/, int lane) HWY_ATTR {
        const V slope = operands.has_one_slope
                            ? hn::Set(D(), *operands.slope)
                            : hn::LoadU(D(), operands.slope + tile.first_filter + lane);
        return hn::IfThenElse(hn::Lt(sum, hn::Zero(D())), hn::Mul(sum, slope), sum);
      });
    }
    store(operands.y + tile.y, y_row);
  }

  V all[kRows][kVectors];
};

template <Form kForm, int kRows, int kVectors>
void compute(const Tile& tile, const Operands& operands) {
  constexpr int kWidth = kVectors * kLanes;
  Sums<kRows, kVectors> sums{};
  const int64_t x_row = tile.x_row;
  const int64_t x_term = tile.x_term;
  for (const Run& run : tile.runs) {
    const float* x = operands.x + tile.x + run.x;
    const float* w = operands.weights + tile.w + run.w;
    for (const float* end = w + tile.terms * kWidth; w != end; w += kWidth, x += x_term) {
      sums.update([&](V sum, int r, int lane) HWY_ATTR {
        const V factor = kForm == Form::kFilters ? hn::Set(D(), x[r * x_row])
                                                 : hn::LoadU(D(), x + r * x_row + lane);
        return hn::MulAdd(factor, hn::LoadU(D(), w + lane), sum);
      });
    }
  }
  float spilled[kRows * kWidth];
  if constexpr (kForm == Form::kChannels) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) spilled[r] = hn::GetLane(hn::SumOfLanes(D(), sums.all[r][0]));
    finish_singly(tile, operands, spilled, kRows, 1);
  } else if (tile.filters == kWidth && tile.y_filter == 1) {
    sums.finish(tile, operands);
  } else {
    sums.store(spilled, kWidth);
    finish_singly(tile, operands, spilled, kRows, kWidth);
  }
}

template <Form kForm, int kVectors, int kRows = most_rows(kVectors)>
Tile::Function find_from(int rows, int vectors) {
  if constexpr (kVectors > 1 && kRows == most_rows(kVectors)) {
    if (vectors < kVectors) return find_from<kForm, kVectors / 2>(rows, vectors);
  }
  if constexpr (kRows > 1) {
    if (rows < kRows) return find_from<kForm, kVectors, kRows - 1>(rows, vectors);
  }
  return compute<kForm, kRows, kVectors>;
}

Tile::Function find(Form form, int rows, int vectors) {
  if (form == Form::kChannels) return find_from<Form::kChannels, 1>(rows, vectors);
  if (form == Form::kFilters) return find_from<Form::kFilters, kMostVectors>(rows, vectors);
  return find_from<Form::kDepthwise, kMostVectors>(rows, vectors);
}

TileSet own_tile_set() { return {kLanes, find}; }

}  // namespace
}  // namespace opdock::simd::thin::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd::thin {

HWY_EXPORT(own_tile_set);

TileSet tile_set() { return HWY_DYNAMIC_DISPATCH(own_tile_set)(); }

}  // namespace opdock::simd::thin
#endif
