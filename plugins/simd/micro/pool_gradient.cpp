#include "simd/micro/pool_gradient.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/pool_gradient.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

// Calls visit(tap, offset) for each tap of a window, in plain order.
template <class Visit>
HWY_INLINE void for_each_tap(const WindowLine& line, const WindowLine::Steps& steps, int64_t first,
                             int64_t columns, const Visit& visit) {
  const int64_t step = line.across->dilation * steps.column;
  int32_t tap = 0;
  for (int64_t plane = 0; plane < line.taps[0]; ++plane) {
    for (int64_t row = 0; row < line.taps[1]; ++row) {
      const int64_t start = plane * steps.outer[0] + row * steps.outer[1] + first * steps.column;
      for (int64_t column = 0; column < columns; ++column) visit(tap++, start + column * step);
    }
  }
}

template <class D, class Lanes>
HWY_INLINE void route(const WindowLine line, const Lanes& used) {
  const hn::RebindToSigned<D> taps;
  const auto zero = hn::Zero(D());
  const common::WindowAxis across = *line.across;
  for (int64_t window = 0; window < across.output; ++window) {
    int64_t first = across.start(window);
    int64_t columns = across.taps;
    if (first < 0 || first + across.reach() > across.input) {
      const int64_t skipped = across.taps_before(window, 0);
      columns = across.taps_before(window, across.input) - skipped;
      first += skipped * across.dilation;
    }
    auto greatest = hn::Set(D(), -std::numeric_limits<float>::infinity());
    auto winner = hn::Zero(taps);
    for_each_tap(line, line.x_steps, first, columns, [&](int32_t tap, int64_t at) HWY_ATTR {
      const auto value = used.load(line.x + at, zero);
      const auto wins = hn::AndNot(hn::Le(value, greatest), hn::Eq(greatest, greatest));
      greatest = hn::IfThenElse(wins, value, greatest);
      winner = hn::IfThenElse(hn::RebindMask(taps, wins), hn::Set(taps, tap), winner);
    });
    const auto dy = used.load(line.dy + window * line.dy_step, zero);
    for_each_tap(line, line.dx_steps, first, columns, [&](int32_t tap, int64_t at) HWY_ATTR {
      const auto wins = hn::RebindMask(D(), hn::Eq(winner, hn::Set(taps, tap)));
      used.store(hn::Add(used.load(line.dx + at, zero), hn::IfThenElseZero(wins, dy)),
                 line.dx + at);
    });
  }
}

using Whole = Tag<float>;
using Half = Half<float>;
using Single = Single<float>;

HWY_FLATTEN void route_to_maxima(const WindowLine& line) {
  if (line.channels == 1) return route<Single>(line, All<Single>());
  if (line.channels == kLanesOf<Whole>) return route<Whole>(line, All<Whole>());
  if (line.channels == kLanesOf<Half>) return route<Half>(line, All<Half>());
  route<Whole>(line, Part<Whole>(0, line.channels));
}

PoolRoutines pool_routines() { return {kLanesOf<Whole>, route_to_maxima}; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(pool_routines);

PoolRoutines find_pool_routines() { return HWY_DYNAMIC_DISPATCH(pool_routines)(); }

}  // namespace opdock::simd
#endif
