#include "simd/micro/winograd.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/winograd.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using D = Tag<float>;
using V = Vec<float>;
constexpr int kStep = kLanesOf<D>;

HWY_INLINE V load(const float* source) { return hn::LoadU(D(), source); }
HWY_INLINE void store(V value, float* target) { hn::StoreU(value, D(), target); }

// Along one axis, get(i) are six inputs, and put(i, value) takes their six points.
template <class Get, class Put>
HWY_INLINE void to_points(const Get& get, const Put& put) {
  constexpr float kA2 = kPointA * kPointA;
  constexpr float kB2 = kPointB * kPointB;
  const V d[kPatch] = {get(0), get(1), get(2), get(3), get(4), get(5)};
  put(0, hn::MulAdd(splat(kA2 * kB2), d[0], hn::NegMulAdd(splat(kA2 + kB2), d[2], d[4])));
  put(5, hn::MulAdd(splat(kA2 * kB2), d[1], hn::NegMulAdd(splat(kA2 + kB2), d[3], d[5])));
  const V even_a = hn::NegMulAdd(splat(kB2), d[2], d[4]);
  const V odd_a = hn::NegMulAdd(splat(kB2), d[1], d[3]);
  put(1, hn::MulAdd(splat(kPointA), odd_a, even_a));
  put(2, hn::NegMulAdd(splat(kPointA), odd_a, even_a));
  const V even_b = hn::NegMulAdd(splat(kA2), d[2], d[4]);
  const V odd_b = hn::NegMulAdd(splat(kA2), d[1], d[3]);
  put(3, hn::MulAdd(splat(kPointB), odd_b, even_b));
  put(4, hn::NegMulAdd(splat(kPointB), odd_b, even_b));
}

// The same from six points to four outputs.
template <class Get, class Put>
HWY_INLINE void from_points(const Get& get, const Put& put) {
  const V even_a = hn::Add(get(1), get(2));
  const V even_b = hn::Add(get(3), get(4));
  const V odd_a = hn::Mul(hn::Sub(get(1), get(2)), splat(kPointA));
  const V odd_b = hn::Mul(hn::Sub(get(3), get(4)), splat(kPointB));
  const V a2 = splat(kPointA * kPointA);
  const V b2 = splat(kPointB * kPointB);
  put(0, hn::Add(get(0), hn::Add(even_a, even_b)));
  put(1, hn::Add(odd_a, odd_b));
  put(2, hn::MulAdd(a2, even_a, hn::Mul(b2, even_b)));
  put(3, hn::MulAdd(a2, odd_a, hn::MulAdd(b2, odd_b, get(5))));
}

// A lambda would not be compiled for the target.
template <bool kChecks>
struct Gather {
  HWY_INLINE V operator()(int i) const {
    return kChecks && offsets[i] == kOutside ? hn::Zero(D()) : load(start + offsets[i]);
  }
  const float* start;
  const int64_t* offsets;
};

template <class Float>
struct Strided {
  HWY_INLINE V operator()(int i) const { return load(start + i * pitch); }
  HWY_INLINE void operator()(int i, V value) const { store(value, start + i * pitch); }
  Float* start;
  int64_t pitch;
};

void transform_patch(const float* x, const PatchPlace& place, float* points, int64_t pitch) {
  HWY_ALIGN float lines[kPatchPoints * kStep];
  for (int i = 0; i < kPatch; ++i) {
    const Strided<float> line{lines + i * kPatch * kStep, kStep};
    if (place.is_whole) {
      to_points(Gather<false>{x + place.lines[i], place.columns.data()}, line);
    } else if (place.lines[i] != kOutside) {
      to_points(Gather<true>{x + place.lines[i], place.columns.data()}, line);
    } else {
      for (int j = 0; j < kPatch; ++j) line(j, hn::Zero(D()));
    }
  }
  for (int j = 0; j < kPatch; ++j) {
    to_points(Strided<const float>{lines + j * kStep, kPatch * kStep},
              Strided<float>{points + j * pitch, kPatch * pitch});
  }
}

// Stores values, and sums them magnified, so that the sum is finite only if all are far from
// overflowing.
struct Watched {
  HWY_INLINE void operator()(int i, V value) const {
    target(i, value);
    alarms[i] = hn::MulAdd(value, splat(kMargin), alarms[i]);
  }
  static constexpr float kMargin = 64;
  Strided<float> target;
  V* alarms;
};

using Line = Sums<D, kPatchOutputs, 1>;

HWY_INLINE void finish_line(Line& sums, const PatchTarget& target, const PatchPlace& place,
                            int line) {
  const auto& columns = place.columns;
  int64_t inside = kPatchOutputs;
  while (columns[inside - 1] == kOutside) --inside;
  sums.finish(target.finish, {target.y,
                              {columns[0], columns[1], columns[2], columns[3]},
                              {target.start + place.lines[line]},
                              target.first_filter,
                              target.filters,
                              target.pads,
                              inside});
}

HWY_FLATTEN bool finish_patch(const PatchTarget& target, const PatchPlace& place, const float* sums,
                              int64_t pitch) {
  HWY_ALIGN float lines[kPatchOutputs * kPatch * kStep];
  V alarms[kPatchOutputs] = {hn::Zero(D()), hn::Zero(D()), hn::Zero(D()), hn::Zero(D())};
  for (int j = 0; j < kPatch; ++j) {
    from_points(Strided<const float>{sums + j * pitch, kPatch * pitch},
                Watched{{lines + j * kStep, kPatch * kStep}, alarms});
  }
  const V alarm = hn::Add(hn::Add(alarms[0], alarms[1]), hn::Add(alarms[2], alarms[3]));
  if (!hn::AllTrue(D(), hn::Lt(hn::Abs(alarm), splat(HUGE_VALF)))) return false;
  for (int i = 0; i < kPatchOutputs && place.lines[i] != kOutside; ++i) {
    Line line;
    from_points(Strided<const float>{lines + i * kPatch * kStep, kStep},
                [&](int j, V value) HWY_ATTR { line.all[j][0] = value; });
    finish_line(line, target, place, i);
  }
  return true;
}

HWY_NOINLINE V sum_of_taps(const PatchWindow& window, int line, int column) {
  V sum = hn::Zero(D());
  for (int tap = 0; tap < kPatchTaps * kPatchTaps; ++tap) {
    const int64_t down = window.inputs.lines[line + tap / kPatchTaps];
    const int64_t across = window.inputs.columns[column + tap % kPatchTaps];
    if (down == kOutside || across == kOutside) continue;
    V part = hn::Zero(D());
    for (int64_t channel = 0; channel < window.channels; ++channel) {
      const float x = window.x[window.x_vectors[channel / kStep] + channel % kStep + down + across];
      part = hn::MulAdd(
          splat(x), load(window.weights + (tap * window.channels + channel) * window.width), part);
    }
    sum = hn::Add(sum, part);
  }
  return sum;
}

void convolve_patch(const PatchTarget& target, const PatchPlace& place, const PatchWindow& window) {
  for (int i = 0; i < kPatchOutputs && place.lines[i] != kOutside; ++i) {
    Line line;
    for (int j = 0; j < kPatchOutputs; ++j) line.all[j][0] = sum_of_taps(window, i, j);
    finish_line(line, target, place, i);
  }
}

// Takes three taps to one line's point.
struct TapMix {
  HWY_INLINE V operator()(const float* taps, int64_t pitch) const {
    return hn::MulAdd(splat(first), load(taps),
                      hn::MulAdd(splat(second), load(taps + pitch),
                                 hn::Mul(splat(third), load(taps + 2 * pitch))));
  }
  float first, second, third;
};

struct OneTap {
  HWY_INLINE V operator()(const float* taps, int64_t pitch) const {
    return hn::Mul(splat(factor), load(taps + index * pitch));
  }
  int index;
  float factor;
};

template <class Mix>
HWY_INLINE void transform_line(const Mix mix, const float* taps, int64_t tap_step, int64_t count,
                               float* points, int64_t pitch) {
  for (const float* end = taps + count; taps < end; taps += kStep, points += kStep) {
    const V left = mix(taps, kPatchTaps * tap_step);
    const V middle = mix(taps + tap_step, kPatchTaps * tap_step);
    const V right = mix(taps + 2 * tap_step, kPatchTaps * tap_step);
    const V even_a = hn::Mul(hn::MulAdd(splat(kPointA * kPointA), right, left), splat(1 / kAtA));
    const V even_b = hn::Mul(hn::MulAdd(splat(kPointB * kPointB), right, left), splat(1 / kAtB));
    store(hn::Mul(left, splat(1 / kAtZero)), points);
    store(hn::MulAdd(splat(kPointA / kAtA), middle, even_a), points + pitch);
    store(hn::NegMulAdd(splat(kPointA / kAtA), middle, even_a), points + 2 * pitch);
    store(hn::MulAdd(splat(kPointB / kAtB), middle, even_b), points + 3 * pitch);
    store(hn::NegMulAdd(splat(kPointB / kAtB), middle, even_b), points + 4 * pitch);
    store(right, points + 5 * pitch);
  }
}

void transform_taps(const float* taps, int64_t tap_step, int64_t count, int line, float* points,
                    int64_t pitch) {
  if (line == 0)
    return transform_line(OneTap{0, 1 / kAtZero}, taps, tap_step, count, points, pitch);
  if (line == kPatch - 1) return transform_line(OneTap{2, 1}, taps, tap_step, count, points, pitch);
  const float at = (line <= 2 ? kPointA : kPointB) * (line % 2 == 1 ? 1.0F : -1.0F);
  const float scale = 1 / (line <= 2 ? kAtA : kAtB);
  transform_line(TapMix{scale, scale * at, scale * at * at}, taps, tap_step, count, points, pitch);
}

constexpr WinogradKernels kKernels{transform_patch, finish_patch, convolve_patch, transform_taps};

const WinogradKernels* own_winograd_kernels() { return &kKernels; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(own_winograd_kernels);

const WinogradKernels& winograd_kernels() { return *HWY_DYNAMIC_DISPATCH(own_winograd_kernels)(); }

}  // namespace opdock::simd
#endif
