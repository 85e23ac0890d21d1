// The one way in which floats are quantized.
#if defined(OPDOCK_SIMD_QUANTIZE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDOCK_SIMD_QUANTIZE_INL
#undef OPDOCK_SIMD_QUANTIZE_INL
#else
#define OPDOCK_SIMD_QUANTIZE_INL
#endif

#include <limits>

#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {

// As many as a vector has floats.
template <class T>
using LikeFloats = hn::Rebind<T, Tag<float>>;

// The integers must fit.
template <class T>
HWY_INLINE hn::Vec<LikeFloats<T>> narrowed(Vec<int32_t> integers) {
#if HWY_TARGET == HWY_AVX3
  // Highway saturates, in four instructions.
  if constexpr (sizeof(T) == 1) return {_mm512_maskz_cvtepi32_epi8(0xFFFF, integers.raw)};
#endif
  return hn::DemoteTo(LikeFloats<T>(), integers);
}

template <class T>
HWY_INLINE hn::Vec<LikeFloats<T>> quantized(Vec<float> x, Vec<float> scale, Vec<float> zero) {
  using Limits = std::numeric_limits<T>;
  const Vec<float> steps = hn::Add(hn::Round(hn::Div(x, scale)), zero);
  const Vec<float> within =
      hn::Min(hn::Max(steps, splat<float>(Limits::min())), splat<float>(Limits::max()));
  const Vec<float> number = hn::IfThenElseZero(hn::Eq(steps, steps), within);
  return narrowed<T>(hn::ConvertTo(Tag<int32_t>(), number));
}

}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
