#include "simd/micro/sweep.hpp"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/sweep.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

// Enough independent windows to hide the latency of their arithmetic.
constexpr int kRows = 4;

// The windows of several positions, combined side by side.
template <Pooling kPooling, class D, int Rows>
struct Windows {
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;

  static HWY_INLINE V identity() {
    return hn::Set(D(), kPooling == Pooling::kMax ? -std::numeric_limits<T>::infinity() : T{0});
  }

  // NaN if either is.
  static HWY_INLINE V greater(V so_far, V next) {
    return hn::IfThenElse(hn::Eq(next, next), raised(so_far, next), next);
  }

  HWY_INLINE Windows(const Operands<T>& data, const Offsets* rows) {
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      value[r] = identity();
      x[r] = data.x + rows[r].x;
      w[r] = data.w + rows[r].w;
    }
  }

  // Takes in `taps`, moved `shift` along the input. `source` reads them.
  template <class Source>
  HWY_INLINE void add(std::span<const Sweep::Tap> taps, int64_t shift, const Source& source) {
    for (const Sweep::Tap& tap : taps) add_tap({tap.x + shift, tap.w}, source);
  }

  template <class Source>
  HWY_INLINE void add_tap(Sweep::Tap at, const Source& source) {
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      const V input = source.input(x[r] + at.x, identity());
      if constexpr (kPooling == Pooling::kWeightedSum) {
        const V weight = source.weight(w[Source::kSharedWeights ? 0 : r] + at.w);
        value[r] = hn::MulAdd(input, weight, value[r]);
      } else {
        value[r] = kPooling == Pooling::kMax ? greater(value[r], input) : hn::Add(value[r], input);
      }
    }
  }

  template <class Source, class Lanes>
  HWY_INLINE void store(const Operands<T>& data, const Offsets* rows, int64_t y, V divisor,
                        const Source& source, const Lanes& lanes) {
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      V result = kPooling == Pooling::kMean ? hn::Div(value[r], divisor) : value[r];
      if (kPooling == Pooling::kWeightedSum && data.bias != nullptr) {
        result = hn::Add(result, source.weight(data.bias + rows[r].bias));
      }
      lanes.store(result, data.y + y + rows[r].y);
    }
  }

  V value[Rows];
  const T* x[Rows];
  const T* w[Rows];
};

// Reads one channel in each lane.
template <class D, class Lanes>
struct ChannelSource {
  using T = hn::TFromD<D>;
  static constexpr bool kSharedWeights = kLanesOf<D> > 1;

  HWY_INLINE hn::Vec<D> input(const T* x, hn::Vec<D> rest) const { return lanes.load(x, rest); }
  HWY_INLINE hn::Vec<D> weight(const T* w) const { return lanes.load(w, hn::Zero(D())); }

  Lanes lanes;
};

// Reads every `kStride`th element of a line.
template <class D, int kStride, class Lanes>
struct WidthSource {
  using T = hn::TFromD<D>;
  static constexpr bool kSharedWeights = false;

  HWY_INLINE hn::Vec<D> input(const T* x, hn::Vec<D> rest) const {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (kStride == 2) {
      return hn::ConcatEven(D(), high.load(x + kLanesOf<D>, rest), low.load(x, rest));
    }
#endif
    return low.load(x, rest);
  }
  HWY_INLINE hn::Vec<D> weight(const T* w) const { return hn::Set(D(), *w); }

  Lanes low;
  Lanes high;
};

template <Pooling kPooling, class T>
class Sweeper {
 public:
  Sweeper(const Sweep& sweep, const Region& region)
      : sweep_(sweep), region_(region), taps_(sweep.taps_of(region)) {}

  void run(const Operands<T>& data, const Offsets* rows, int64_t count) const {
    if (sweep_.along == Along::kWidth) {
      sweep_.width.stride == 1 ? along_width<1>(data, rows, count)
                               : along_width<2>(data, rows, count);
      return;
    }
    for (const Sweep::Channels& channels : sweep_.channels) {
      const Offsets& at = channels.origin;
      const Operands<T> moved{data.x + at.x, data.w + at.w, data.y + at.y,
                              data.bias == nullptr ? nullptr : data.bias + at.bias};
      // NOLINTNEXTLINE(bugprone-branch-clone): the widths coincide on narrow targets
      if (channels.count == 1) {
        along_channels<Single<T>>(moved, rows, count, All<Single<T>>());
      } else if (channels.count == kLanesOf<Tag<T>>) {
        along_channels<Tag<T>>(moved, rows, count, All<Tag<T>>());
      } else if (channels.count == kLanesOf<Half<T>>) {
        along_channels<Half<T>>(moved, rows, count, All<Half<T>>());
      } else {
        along_channels<Tag<T>>(moved, rows, count, Part<Tag<T>>(0, channels.count));
      }
    }
  }

 private:
  template <class D, class Lanes>
  HWY_NOINLINE void along_channels(Operands<T> data, const Offsets* rows, int64_t count,
                                   const Lanes& lanes) const {
    const ChannelSource<D, Lanes> source{lanes};
    int64_t r = 0;
    for (; r + kRows <= count; r += kRows) sweep_channels<D, kRows>(data, rows + r, source);
    for (; r < count; ++r) sweep_channels<D, 1>(data, rows + r, source);
  }

  template <class D, int Rows, class Source>
  HWY_INLINE void sweep_channels(const Operands<T>& data, const Offsets* rows,
                                 const Source& source) const {
    Windows<kPooling, D, Rows> windows(data, rows);
    windows.add(taps_, 0, source);
    windows.store(data, rows, 0, hn::Set(D(), static_cast<T>(region_.divisor)), source,
                  source.lanes);
  }

  template <int kStride>
  HWY_NOINLINE void along_width(Operands<T> data, const Offsets* rows, int64_t count) const {
    int64_t r = 0;
    for (; r + kRows <= count; r += kRows) sweep_lines<kStride, kRows>(data, rows + r);
    for (; r < count; ++r) sweep_lines<kStride, 1>(data, rows + r);
  }

  template <int kStride, int Rows>
  HWY_INLINE void sweep_lines(const Operands<T>& data, const Offsets* rows) const {
    using D = Tag<T>;
    const Sweep::Width& width = sweep_.width;
    const int64_t dilation = sweep_.tap_step[2].x;
    const int64_t lines = region_.taps[0] * region_.taps[1];
    for (int64_t column = 0; column < width.output; column += kLanesOf<D>) {
      Windows<kPooling, D, Rows> windows(data, rows);
      const WidthSource<D, kStride, All<D>> inside{};
      const int64_t taps = region_.taps[2];
      const int64_t start = column * kStride - width.before;
      if (start >= 0 && start + (taps - 1) * dilation + kStride * kLanesOf<D> <= width.input) {
        windows.add(taps_, start, inside);
      } else {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int64_t begin = -(start + tap * dilation);
          const int64_t end = begin + width.input;
          const WidthSource<D, kStride, Part<D>> edge{{begin, end},
                                                      {begin - kLanesOf<D>, end - kLanesOf<D>}};
          windows.add(taps_.subspan(tap * lines, lines), start, edge);
        }
      }
      T divisors[kLanesOf<D>] = {};
      for (int lane = 0; kPooling == Pooling::kMean && lane < kLanesOf<D>; ++lane) {
        divisors[lane] = static_cast<T>(width.divisors[column + lane]);
      }
      const auto divisor =
          hn::Mul(hn::LoadU(D(), divisors), hn::Set(D(), static_cast<T>(region_.divisor)));
      windows.store(data, rows, column, divisor, inside, Part<D>(0, width.output - column));
    }
  }

  const Sweep& sweep_;
  const Region& region_;
  const std::span<const Sweep::Tap> taps_;
};

template <class T>
void run_sweep(const Sweep& sweep, const Region& region, const Operands<T>& data,
               const Offsets* rows, int64_t count) {
  if (sweep.pooling == Pooling::kWeightedSum) {
    Sweeper<Pooling::kWeightedSum, T>(sweep, region).run(data, rows, count);
  } else if (sweep.pooling == Pooling::kMax) {
    Sweeper<Pooling::kMax, T>(sweep, region).run(data, rows, count);
  } else {
    Sweeper<Pooling::kMean, T>(sweep, region).run(data, rows, count);
  }
}

SweepLoop<float> float_sweep() { return run_sweep<float>; }
SweepLoop<double> double_sweep() { return run_sweep<double>; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(float_sweep);
HWY_EXPORT(double_sweep);

template <>
SweepLoop<float> sweep_loop() {
  return HWY_DYNAMIC_DISPATCH(float_sweep)();
}

template <>
SweepLoop<double> sweep_loop() {
  return HWY_DYNAMIC_DISPATCH(double_sweep)();
}

}  // namespace opdock::simd
#endif
