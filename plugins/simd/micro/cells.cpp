#include "simd/micro/cells.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/cells.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::recurrent::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using linear::HWY_NAMESPACE::kLanesOf;
using linear::HWY_NAMESPACE::Part;
using Wide = hn::CappedTag<float, kBlock>;

constexpr int kLanes = kLanesOf<Wide>;
constexpr int kPerBlock = kBlock / kLanes;
// As many sums as stay in registers.
constexpr int kMostRows = HWY_MAX(HWY_MIN(12 / kPerBlock, 6), 1);
constexpr int kMostBlocks = HWY_MAX(HWY_MIN(8 / kPerBlock, 4), 1);

template <int kRows, int kBlocks>
HWY_INLINE void tile(const Projection& p, int64_t row, int64_t block) {
  constexpr int kVectors = kBlocks * kPerBlock;
  const Wide d;
  hn::Vec<Wide> sums[kRows][kVectors];
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) {
    const auto bias = hn::LoadU(d, p.bias + block * kBlock + v * kLanes);
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
  }
  const int64_t block_floats = p.features * kBlock;
  const float* x = p.x + row * p.x_row;
  const float* w = p.weights + block * block_floats;
  for (int64_t i = 0; i < p.features; ++i, x += p.x_feature, w += kBlock) {
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(d, x[r * p.x_row]);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        const float* at = w + v / kPerBlock * block_floats + v % kPerBlock * kLanes;
        sums[r][v] = hn::MulAdd(factor, hn::LoadU(d, at), sums[r][v]);
      }
    }
  }
  const int64_t sums_row = p.sums_row;
  float* to = p.sums + row * sums_row + block * kBlock;
#pragma GCC unroll 16
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], d, to + r * sums_row + v * kLanes);
  }
}

// Fewer rows take more blocks at once, so that enough sums are under way.
template <int kRows, int kBlocks>
HWY_INLINE int64_t tiles(const Projection& p, int64_t row, int64_t block, int64_t end_block) {
  const int64_t end = p.rows - (p.rows - row) % kRows;
  if (row == end) return end;
  for (; block + kBlocks <= end_block; block += kBlocks) {
    for (int64_t r = row; r < end; r += kRows) tile<kRows, kBlocks>(p, r, block);
  }
  if constexpr (kBlocks > 1) tiles<kRows, kBlocks / 2>(p, row, block, end_block);
  return end;
}

void project(const Projection& p, int64_t block, int64_t end_block) {
  int64_t row = 0;
  if (p.rows > 1) {
    row = tiles<kMostRows, 1>(p, row, block, end_block);
    row = tiles<4, 1>(p, row, block, end_block);
    row = tiles<2, HWY_MAX(kMostBlocks / 2, 1)>(p, row, block, end_block);
  }
  tiles<1, kMostBlocks>(p, row, block, end_block);
}

// exp(x) - 1, which saturates beyond 40. Each step of a small layer waits for two of these in turn,
// so the polynomial is arranged for latency.
template <class V>
HWY_INLINE V grown(V x) {
  const hn::DFromV<V> d;
  const auto of = [d](float value) HWY_ATTR { return hn::Set(d, value); };
  x = hn::IfThenElse(hn::Gt(hn::Abs(x), of(40)), hn::CopySignToAbs(of(40), x), x);
  // Adding this rounds to an integer, and leaves a float's exponent in the low bits.
  const V rounder = of(0x1.8p23F + 127);
  const V shifted = hn::MulAdd(x, of(1.44269504F), rounder);
  const V n = hn::Sub(shifted, rounder);
  const V r = hn::MulAdd(n, of(2.12194440e-4F), hn::MulAdd(n, of(-0.693359375F), x));
  const V square = hn::Mul(r, r);
  const V low = hn::MulAdd(r, of(1.0F / 6), of(0.5F));
  const V middle = hn::MulAdd(r, of(1.0F / 120), of(1.0F / 24));
  const V high = hn::MulAdd(r, of(1.0F / 5040), of(1.0F / 720));
  const V series = hn::MulAdd(hn::Mul(square, square), hn::MulAdd(square, high, middle),
                              hn::MulAdd(square, low, r));
  const hn::RebindToSigned<decltype(d)> bits;
  const V power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  return hn::MulAdd(power, series, hn::Sub(power, of(1)));
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const hn::DFromV<V> d;
  return hn::Div(hn::Set(d, 1.0F), hn::Add(grown(hn::Neg(x)), hn::Set(d, 2.0F)));
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V e = grown(hn::Add(x, x));
  return hn::Div(e, hn::Add(e, hn::Set(hn::DFromV<V>(), 2.0F)));
}

enum class Cell { kLstm, kGru, kReset, kGruAfterReset };

template <class D, Cell kCell>
void step(const Cells& given) {
  const Cells cells = given;  // which no store can then change
  const D d;
  for (int64_t sample = 0; sample < cells.batch; ++sample) {
    for (int64_t i = 0; i < cells.hidden; i += kLanesOf<D>) {
      const int64_t state = sample * cells.state_row + i;
      const auto load = [&](const float* sums, int gate) HWY_ATTR {
        return hn::LoadU(d, sums + sample * cells.sums_row + gate * cells.hidden + i);
      };
      const auto sum = [&](int gate) HWY_ATTR {
        return hn::Add(load(cells.from_x, gate), load(cells.from_h, gate));
      };
      auto h = hn::LoadU(d, cells.h + state);
      if constexpr (kCell == Cell::kReset) {
        hn::StoreU(hn::Mul(sigmoid(sum(1)), h), d, cells.reset_h + state);
        continue;
      } else if constexpr (kCell == Cell::kLstm) {
        const auto c = hn::MulAdd(sigmoid(sum(2)), hn::LoadU(d, cells.c + state),
                                  hn::Mul(sigmoid(sum(0)), tanh(sum(3))));
        hn::StoreU(c, d, cells.c + state);
        h = hn::Mul(sigmoid(sum(1)), tanh(c));
      } else {
        const auto fresh =
            tanh(kCell == Cell::kGru
                     ? hn::MulAdd(sigmoid(sum(1)), load(cells.from_h, 2), load(cells.from_x, 2))
                     : hn::Add(load(cells.from_reset_h, 2), load(cells.from_x, 2)));
        h = hn::MulAdd(sigmoid(sum(0)), hn::Sub(h, fresh), fresh);
      }
      hn::StoreU(h, d, cells.h + state);
      float* y = cells.y + sample * cells.y_row + i;
      if (i + kLanesOf<D> <= cells.hidden) {
        hn::StoreU(h, d, y);
      } else {
        Part<D>(0, cells.hidden - i).store(h, y);
      }
    }
  }
}

template <class D>
Routines routines_in() {
  return {project, step<D, Cell::kLstm>, step<D, Cell::kGru>, step<D, Cell::kReset>,
          step<D, Cell::kGruAfterReset>};
}

// A load that straddles two recent stores stalls, so small layers take vectors that divide them.
Routines routines(int64_t hidden) {
  if (hidden % kLanes != 0 && hidden < 32 && (hidden % 4 == 0 || hidden < 4)) {
    return routines_in<hn::CappedTag<float, 4>>();
  }
  return routines_in<Wide>();
}

}  // namespace
}  // namespace opdock::simd::recurrent::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd::recurrent {

HWY_EXPORT(routines);

Routines find_routines(int64_t hidden) { return HWY_DYNAMIC_DISPATCH(routines)(hidden); }

}  // namespace opdock::simd::recurrent
#endif
