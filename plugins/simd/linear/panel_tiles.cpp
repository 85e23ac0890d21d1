#include "simd/linear/panel_tiles.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/linear/panel_tiles.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::linear::HWY_NAMESPACE {
namespace {

using D = Whole<float>;
constexpr int kLanes = kLanesOf<D>;
// The sums, a term of the panel and one of `a` fill the vector registers.
constexpr int kVectors = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 4 : 2;

template <int Rows, int Vectors>
void multiply(const PanelJob& job) {
  hn::Vec<D> sums[Rows][Vectors];
  const float* rows[Rows];
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
    rows[r] = job.a + r * job.a_row_step;
    // The output's cache misses pass while the tile computes.
    __builtin_prefetch(job.y + r * job.y_row_step + job.columns - 1, 1);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(D());
  }
  const int64_t step = job.a_term_step;
  const float* panel = job.panel;
  const float* end = panel + job.terms * kVectors * kLanes;
#pragma GCC unroll 2
  for (int64_t at = 0; panel != end; panel += kVectors * kLanes, at += step) {
    hn::Vec<D> term[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) term[v] = hn::LoadU(D(), panel + v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const hn::Vec<D> factor = hn::Set(D(), rows[r][at]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(factor, term[v], sums[r][v]);
    }
  }

  const auto store = [&, y = job.y, pitch = job.y_row_step, continues = job.continues](
                         int v, const auto& lanes) HWY_ATTR {
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      float* target = y + r * pitch + v * kLanes;
      lanes.store(continues ? hn::Add(sums[r][v], lanes.load(target, sums[r][v])) : sums[r][v],
                  target);
    }
  };
#pragma GCC unroll 4
  for (int v = 0; v < Vectors - 1; ++v) store(v, All<D>());
  const int64_t last = job.columns - (Vectors - 1) * kLanes;
  last == kLanes ? store(Vectors - 1, All<D>()) : store(Vectors - 1, Part<D>(0, last));
}

template <int Rows, int Vectors>
HWY_FLATTEN void tile(const PanelJob& job) {
  multiply<Rows, Vectors>(job);
}

template <int... kIndex>
constexpr PanelTiles make_tiles(std::integer_sequence<int, kIndex...> /*shapes*/) {
  PanelTiles tiles{kLanes, kVectors * kLanes, {}};
  ((tiles.multiply[kIndex / kVectors][kIndex % kVectors] =
        tile<kIndex / kVectors + 1, kIndex % kVectors + 1>),
   ...);
  return tiles;
}

constexpr PanelTiles kTiles =
    make_tiles(std::make_integer_sequence<int, PanelTiles::kRows * kVectors>());

const PanelTiles* find_panel_tiles() { return &kTiles; }

}  // namespace
}  // namespace opdock::simd::linear::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd::linear {

HWY_EXPORT(find_panel_tiles);

const PanelTiles& panel_tiles() { return *HWY_DYNAMIC_DISPATCH(find_panel_tiles)(); }

}  // namespace opdock::simd::linear
#endif
