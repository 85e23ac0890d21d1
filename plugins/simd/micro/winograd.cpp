#include "simd/micro/winograd.hpp"

#include <hwy/cache_control.h>

#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/winograd.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::layers::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = linear::HWY_NAMESPACE::Whole<float>;
using Part = linear::HWY_NAMESPACE::Part<D>;
using V = hn::Vec<D>;

constexpr int kLanes = linear::HWY_NAMESPACE::kLanesOf<D>;
constexpr int kTileRows = HWY_ARCH_ARM_A64 || kLanes == kMostLanes ? kMostTileRows : 6;
constexpr int kLineFloats = 16;

HWY_INLINE V load(const float* source) { return hn::LoadU(D(), source); }
HWY_INLINE void store(V value, float* target) { hn::StoreU(value, D(), target); }
HWY_INLINE V splat(float value) { return hn::Set(D(), value); }
// NaN stays NaN.
HWY_INLINE V rectified(V value) { return hn::IfThenZeroElse(hn::Lt(value, hn::Zero(D())), value); }

template <int kRows, bool kFar>
void multiply(const TileProduct& product) {
  V sums[2 * kRows];
#pragma GCC unroll 24
  for (int i = 0; i < 2 * kRows; ++i) sums[i] = hn::Zero(D());
  const float* rows = product.rows;
  const float* weights = product.weights;
  const float* ahead = product.ahead;
  const int64_t* far_offsets = product.far_offsets;
  for (int64_t left = product.blocks; left > 0; --left) {
#pragma GCC unroll 4
    for (int line = 0; line < kMostAheadLines; ++line) hwy::Prefetch(ahead + line * kLineFloats);
    ahead += product.ahead_step;
#pragma GCC unroll 4
    for (int lane = 0; lane < kLanes; ++lane, weights += 2 * kLanes) {
      if (kFar && lane % kTermsPerPrefetch == 0) hwy::Prefetch(product.far + *far_offsets++);
      const V low = load(weights);
      const V high = load(weights + kLanes);
#pragma GCC unroll 12
      for (int r = 0; r < kRows; ++r) {
        const V term = splat(rows[r * kLanes + lane]);
        sums[2 * r] = hn::MulAdd(term, low, sums[2 * r]);
        sums[2 * r + 1] = hn::MulAdd(term, high, sums[2 * r + 1]);
      }
    }
    rows += kRows * kLanes;
  }
  float* target = product.sums;
  if (product.continues) {
#pragma GCC unroll 24
    for (int i = 0; i < 2 * kRows; ++i) sums[i] = hn::Add(sums[i], load(target + i * kLanes));
  }
#pragma GCC unroll 24
  for (int i = 0; i < 2 * kRows; ++i) store(sums[i], target + i * kLanes);
}

void multiply_strip(const StripProduct& product) {
  for (int64_t first = 0; first < product.rows; first += kTileRows) {
    float* target = product.sums + first * 2 * kLanes;
    V sums[2 * kTileRows];
#pragma GCC unroll 24
    for (int i = 0; i < 2 * kTileRows; ++i) {
      if (i * kLanes % kLineFloats == 0) hwy::Prefetch(target + i * kLanes);
      sums[i] = hn::Zero(D());
    }
    const float* rows = product.strip + first;
    const float* column = product.column;
#pragma GCC unroll 4
    for (int64_t left = product.positions; left > 0; --left) {
      const V low = load(column);
      const V high = load(column + kLanes);
#pragma GCC unroll 12
      for (int r = 0; r < kTileRows; ++r) {
        const V term = splat(rows[r]);
        sums[2 * r] = hn::MulAdd(term, low, sums[2 * r]);
        sums[2 * r + 1] = hn::MulAdd(term, high, sums[2 * r + 1]);
      }
      rows += kStripBlocks * kLanes;
      column += 2 * kLanes;
    }
    if (product.continues) {
#pragma GCC unroll 24
      for (int i = 0; i < 2 * kTileRows; ++i) sums[i] = hn::Add(sums[i], load(target + i * kLanes));
    }
#pragma GCC unroll 24
    for (int i = 0; i < 2 * kTileRows; ++i) store(sums[i], target + i * kLanes);
  }
}

template <bool kScales>
HWY_INLINE void stage_rows(const Staging staging, V scale, V shift) {
  for (int64_t r = 0; r < staging.rows; ++r) {
    V value = hn::Zero(D());
    if (const int64_t source = staging.sources[r]; source != kOutside) {
      hwy::Prefetch(staging.x_ahead + source);
      value = load(staging.x + source);
      if (kScales) value = rectified(hn::MulAdd(value, scale, shift));
    }
    store(value, staging.panel + staging.seats[r].start + staging.block * staging.seats[r].pitch);
  }
}

void stage(const Staging& staging) {
  const V zero = hn::Zero(D());
  if (staging.scale == nullptr) return stage_rows<false>(staging, zero, zero);
  const Part real(0, staging.channels);
  stage_rows<true>(staging, real.load(staging.scale, zero), real.load(staging.shift, zero));
}

class Finisher {
 public:
  HWY_INLINE Finisher(const Epilogue::Half& half, bool rectifies)
      : y_(half.y),
        residual_(half.residual),
        bias_(half.bias != nullptr ? Part(0, half.filters).load(half.bias, hn::Zero(D()))
                                   : hn::Zero(D())),
        real_(hn::FirstN(D(), HWY_MIN(HWY_MAX(half.filters, 0), kLanes))),
        rectifies_(rectifies) {}

  HWY_INLINE void operator()(V sum, int64_t target) const {
    sum = hn::Add(sum, bias_);
    if (residual_ != nullptr) sum = hn::Add(sum, load(residual_ + target));
    store(hn::IfThenElseZero(real_, rectifies_ ? rectified(sum) : sum), y_ + target);
  }

 private:
  float* y_;
  const float* residual_;
  V bias_;
  hn::Mask<D> real_;
  bool rectifies_;
};

void finish(const Epilogue& epilogue, const float* sums, const int64_t* targets, int64_t rows) {
  for (const Epilogue::Half& half : epilogue.halves) {
    if (half.y == nullptr) return;
    const Finisher finisher(half, epilogue.rectifies);
    for (int64_t r = 0; r < rows; ++r) finisher(load(sums + r * 2 * kLanes), targets[r]);
    sums += kLanes;
  }
}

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

struct Scatter {
  HWY_INLINE void operator()(int i, V value) const {
    if (columns[i] != kOutside) finisher(value, line + columns[i]);
  }
  const Finisher& finisher;
  int64_t line;
  const int64_t* columns;
};

void transform_patch(const float* x, const PatchPlace& place, float* points, int64_t pitch) {
  HWY_ALIGN float lines[kPatchPoints * kLanes];
  for (int i = 0; i < kPatch; ++i) {
    const Strided<float> line{lines + i * kPatch * kLanes, kLanes};
    if (place.is_whole) {
      to_points(Gather<false>{x + place.lines[i], place.columns.data()}, line);
    } else if (place.lines[i] != kOutside) {
      to_points(Gather<true>{x + place.lines[i], place.columns.data()}, line);
    } else {
      for (int j = 0; j < kPatch; ++j) line(j, hn::Zero(D()));
    }
  }
  for (int j = 0; j < kPatch; ++j) {
    to_points(Strided<const float>{lines + j * kLanes, kPatch * kLanes},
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

bool finish_patch(const Epilogue& epilogue, const float* sums, int64_t pitch,
                  const PatchPlace& place) {
  HWY_ALIGN float lines[2][kPatchOutputs * kPatch * kLanes];
  const int halves = epilogue.halves[1].y != nullptr ? 2 : 1;
  V alarms[kPatchOutputs] = {hn::Zero(D()), hn::Zero(D()), hn::Zero(D()), hn::Zero(D())};
  for (int half = 0; half < halves; ++half) {
    for (int j = 0; j < kPatch; ++j) {
      from_points(Strided<const float>{sums + half * kLanes + j * pitch, kPatch * pitch},
                  Watched{{lines[half] + j * kLanes, kPatch * kLanes}, alarms});
    }
  }
  const V alarm = hn::Add(hn::Add(alarms[0], alarms[1]), hn::Add(alarms[2], alarms[3]));
  if (!hn::AllTrue(D(), hn::Lt(hn::Abs(alarm), splat(HUGE_VALF)))) return false;
  for (int half = 0; half < halves; ++half) {
    const Finisher finisher(epilogue.halves[half], epilogue.rectifies);
    for (int i = 0; i < kPatchOutputs && place.lines[i] != kOutside; ++i) {
      from_points(Strided<const float>{lines[half] + i * kPatch * kLanes, kLanes},
                  Scatter{finisher, place.lines[i], place.columns.data()});
    }
  }
  return true;
}

HWY_INLINE V sum_of_taps(const DirectPatch& patch, int line, int column, int half) {
  V sum = hn::Zero(D());
  for (int tap = 0; tap < kPatchTaps * kPatchTaps; ++tap) {
    const int64_t down = patch.inputs->lines[line + tap / kPatchTaps];
    const int64_t across = patch.inputs->columns[column + tap % kPatchTaps];
    if (down == kOutside || across == kOutside) continue;
    const float* weights = patch.taps + (tap * patch.blocks * kLanes * 2 + half) * kLanes;
    for (int64_t block = 0; block < patch.blocks; ++block) {
      const float* x = patch.x + patch.x_blocks[block] + down + across;
      V part = hn::Zero(D());
      for (int lane = 0; lane < kLanes; ++lane, weights += 2 * kLanes) {
        part = hn::MulAdd(splat(x[lane]), load(weights), part);
      }
      sum = hn::Add(sum, part);
    }
  }
  return sum;
}

void convolve_patch(const Epilogue& epilogue, const DirectPatch& patch) {
  const PatchPlace& place = *patch.outputs;
  for (int half = 0; half < 2 && epilogue.halves[half].y != nullptr; ++half) {
    const Finisher finisher(epilogue.halves[half], epilogue.rectifies);
    for (int i = 0; i < kPatchOutputs && place.lines[i] != kOutside; ++i) {
      for (int j = 0; j < kPatchOutputs && place.columns[j] != kOutside; ++j) {
        finisher(sum_of_taps(patch, i, j, half), place.lines[i] + place.columns[j]);
      }
    }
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
HWY_INLINE void transform_line(const Mix mix, const float* taps, int64_t count, float* points,
                               int64_t pitch) {
  for (const float* end = taps + count; taps < end; taps += kLanes, points += kLanes) {
    const V left = mix(taps, kPatchTaps * count);
    const V middle = mix(taps + count, kPatchTaps * count);
    const V right = mix(taps + 2 * count, kPatchTaps * count);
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

void transform_taps(const float* taps, int64_t count, int line, float* points, int64_t pitch) {
  if (line == 0) return transform_line(OneTap{0, 1 / kAtZero}, taps, count, points, pitch);
  if (line == kPatch - 1) return transform_line(OneTap{2, 1}, taps, count, points, pitch);
  const float at = (line <= 2 ? kPointA : kPointB) * (line % 2 == 1 ? 1.0F : -1.0F);
  const float scale = 1 / (line <= 2 ? kAtA : kAtB);
  transform_line(TapMix{scale, scale * at, scale * at * at}, taps, count, points, pitch);
}

template <int... kIndex>
constexpr Routines make_routines(std::integer_sequence<int, kIndex...> /*rows*/) {
  return {kLanes,
          kTileRows,
          {multiply<kIndex + 1, false>...},
          {multiply<kIndex + 1, true>...},
          multiply_strip,
          stage,
          finish,
          transform_patch,
          finish_patch,
          convolve_patch,
          transform_taps};
}

const Routines* find_routines() {
  static constexpr Routines kRoutines = make_routines(std::make_integer_sequence<int, kTileRows>());
  return &kRoutines;
}

}  // namespace
}  // namespace opdock::simd::layers::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd::layers {

HWY_EXPORT(find_routines);

const Routines& routines() { return *HWY_DYNAMIC_DISPATCH(find_routines)(); }

}  // namespace opdock::simd::layers
#endif
