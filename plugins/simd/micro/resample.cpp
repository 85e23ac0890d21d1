#include "simd/micro/resample.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/resample.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using D = Tag<float>;
using V = Vec<float>;
constexpr int64_t kStep = kLanes<float>;

// A tap of weight zero adds nothing, even if its pixel is not finite.
HWY_INLINE V weighted(V pixels, V weights) {
  return hn::IfThenZeroElse(hn::Eq(weights, hn::Zero(D())), hn::Mul(pixels, weights));
}
HWY_INLINE float weighted(float pixel, float weight) { return weight != 0 ? pixel * weight : 0; }

// Vectors run along the pixels.
void resample_planar(const LineTaps& line, const float* x, float* y) {
  int64_t i = 0;
  for (; i + kStep <= line.size; i += kStep) {
    const auto term = [&](int64_t at) HWY_ATTR {
      return weighted(hn::GatherIndex(D(), x, hn::LoadU(Tag<int32_t>(), line.offsets + at)),
                      hn::LoadU(D(), line.weights + at));
    };
    V sum = term(i);
    for (int64_t tap = 1; tap < line.taps; ++tap) sum = hn::Add(sum, term(tap * line.size + i));
    hn::StoreU(sum, D(), y + i);
  }
  for (; i < line.size; ++i) {
    float sum = weighted(x[line.offsets[i]], line.weights[i]);
    for (int64_t at = line.size + i; at < line.taps * line.size; at += line.size)
      sum += weighted(x[line.offsets[at]], line.weights[at]);
    y[i] = sum;
  }
}

// Vectors run along the channels. kTaps is 0 for any number.
template <int64_t kTaps>
void resample_pixels(const LineTaps line, const float* x, float* y) {
  const int64_t taps = kTaps > 0 ? kTaps : line.taps;
  for (int64_t i = 0; i < line.size; ++i, y += line.channels) {
    const auto sum_of = [&](const auto& load) HWY_ATTR {
      V sum = splat(-0.0F);
      for (int64_t tap = 0, at = i; tap < taps; ++tap, at += line.size) {
        if (line.weights[at] != 0)
          sum = hn::MulAdd(load(x + line.offsets[at]), splat(line.weights[at]), sum);
      }
      return sum;
    };
    int64_t c = 0;
    for (; c + kStep <= line.channels; c += kStep) {
      const auto whole = [&](const float* pixel) HWY_ATTR { return hn::LoadU(D(), pixel + c); };
      hn::StoreU(sum_of(whole), D(), y + c);
    }
    const int64_t rest = line.channels - c;
    const auto part = [&](const float* pixel) HWY_ATTR { return load_first(D(), pixel + c, rest); };
    if (rest > 0) store_first(sum_of(part), y + c, rest);
  }
}

void resample(const LineTaps& line, const float* x, float* y) {
  if (line.channels == 1) return resample_planar(line, x, y);
  if (line.taps == 1) return resample_pixels<1>(line, x, y);
  line.taps == 2 ? resample_pixels<2>(line, x, y) : resample_pixels<0>(line, x, y);
}

void blend(const float* x, float weight, bool adds, float* y, int64_t count) {
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    const V term = hn::Mul(hn::LoadU(D(), x + i), splat(weight));
    hn::StoreU(adds ? hn::Add(term, hn::LoadU(D(), y + i)) : term, D(), y + i);
  }
  for (; i < count; ++i) y[i] = adds ? y[i] + x[i] * weight : x[i] * weight;
}

Resampler resampler() { return {resample, blend}; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(resampler);

Resampler find_resampler() { return HWY_DYNAMIC_DISPATCH(resampler)(); }

}  // namespace opdock::simd
#endif
