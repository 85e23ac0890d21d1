// Transcendental functions for every input. Highway's are right only within a range.
#if defined(OPDOCK_SIMD_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDOCK_SIMD_MATH_INL
#undef OPDOCK_SIMD_MATH_INL
#else
#define OPDOCK_SIMD_MATH_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <limits>

#include "simd/micro/scalar.hpp"
#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {

// NaN becomes `high`.
template <class T>
HWY_INLINE Vec<T> at_most(Vec<T> x, T high) {
  return hn::IfThenElse(hn::Lt(x, splat(high)), x, splat(high));
}

// Just past where exp overflows.
template <class T>
constexpr T kHighestExponent = sizeof(T) == 4 ? 89 : 710;

template <class T>
HWY_INLINE Vec<T> exp(Vec<T> x) {
  // Just past where the result rounds to zero.
  constexpr T kLow = sizeof(T) == 4 ? -104 : -746;
  // Arithmetic that underflows is slow, and masked scores in a softmax would all cause it.
  const Mask<T> vanishes = hn::Lt(x, splat(kLow));
  const Vec<T> result =
      hn::Exp(Tag<T>(), at_most(hn::IfThenZeroElse(vanishes, x), kHighestExponent<T>));
  return hn::IfThenElse(is_nan<T>(x), x, hn::IfThenZeroElse(vanishes, result));
}

template <class T>
HWY_INLINE Vec<T> log(Vec<T> x) {
  using Limits = std::numeric_limits<T>;
  const Mask<T> positive = hn::Lt(splat<T>(0), x);
  const Mask<T> ordinary = hn::And(positive, hn::Lt(x, splat(Limits::infinity())));
  const Vec<T> outside = hn::IfThenElse(hn::Eq(x, splat<T>(0)), splat(-Limits::infinity()),
                                        hn::IfThenElse(positive, x, splat(Limits::quiet_NaN())));
  return hn::IfThenElse(ordinary, hn::Log(Tag<T>(), hn::IfThenElse(ordinary, x, splat<T>(1))),
                        outside);
}

template <class T>
HWY_INLINE Vec<T> expm1(Vec<T> x) {
  constexpr T kSaturated = -40;
  const Vec<T> inside = hn::Max(at_most(x, kHighestExponent<T>), splat(kSaturated));
  return hn::IfThenElse(is_nan<T>(x), x, hn::CopySign(hn::Expm1(Tag<T>(), inside), x));
}

// log(1 + x), scaled by how much of x the sum has kept.
template <class T>
HWY_INLINE Vec<T> log1p(Vec<T> x) {
  const Vec<T> sum = hn::Add(x, splat<T>(1));
  const Vec<T> kept = hn::Sub(sum, splat<T>(1));
  const Vec<T> scale = hn::IfThenElse(hn::Eq(kept, x), splat<T>(1), hn::Div(x, kept));
  return hn::IfThenElse(hn::Eq(kept, splat<T>(0)), x, hn::Mul(log<T>(sum), scale));
}

template <class T>
HWY_INLINE Vec<T> tanh(Vec<T> x) {
  constexpr T kSaturated = 20;
  const Vec<T> grown = hn::Expm1(Tag<T>(), hn::Mul(at_most(hn::Abs(x), kSaturated), splat<T>(2)));
  const Vec<T> result = hn::Div(grown, hn::Add(grown, splat<T>(2)));
  return hn::IfThenElse(is_nan<T>(x), x, hn::CopySignToAbs(result, x));
}

template <class T>
HWY_INLINE Vec<T> sigmoid(Vec<T> x) {
  const Vec<T> small = exp<T>(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat<T>(0)), small, splat<T>(1)),
                 hn::Add(small, splat<T>(1)));
}

// The highest power comes first.
template <size_t kCount>
HWY_INLINE Vec<float> polynomial(Vec<float> x, const float (&coefficients)[kCount]) {
  Vec<float> sum = splat(coefficients[0]);
#pragma GCC unroll 16
  for (size_t i = 1; i < kCount; ++i) sum = hn::MulAdd(sum, x, splat(coefficients[i]));
  return sum;
}

template <class T>
HWY_INLINE Vec<T> erf(Vec<T> x) {
  if constexpr (sizeof(T) == 8) {
    return each_lane<T, scalar::erf<T>>(x);
  } else {
    // Chebyshev fits: of erf(x) / x in x^2 on [0, 1], and of log(erfc(x)) in x - 1 on [1, 4].
    constexpr float kNear[] = {7.87587487e-05F, -0.00080168643F, 0.00518908724F, -0.0268542115F,
                               0.112835944F,    -0.37612626F,    1.12837911F};
    constexpr float kFar[] = {-1.81733612e-05F, 0.000269120501F, -0.00196864991F, 0.0100043649F,
                              -0.0415442027F,   -0.843110919F,   -2.63896728F,    -1.84960556F};
    const Vec<T> size = at_most(hn::Abs(x), 4.0F);
    const Vec<T> one = splat(1.0F);
    const Vec<T> near = hn::Mul(size, polynomial(hn::Mul(size, size), kNear));
    const Vec<T> far = hn::Sub(one, hn::Exp(Tag<T>(), polynomial(hn::Sub(size, one), kFar)));
    const Vec<T> result = hn::IfThenElse(hn::Lt(size, one), near, far);
    return hn::IfThenElse(is_nan<T>(x), x, hn::CopySignToAbs(result, x));
  }
}

// Highway reduces larger angles too coarsely.
template <class T>
HWY_INLINE bool are_small_angles(Vec<T> x) {
  return hn::AllTrue(Tag<T>(), hn::Lt(hn::Abs(x), splat<T>(256)));
}

template <class T>
HWY_INLINE Vec<T> sin(Vec<T> x) {
  if (!are_small_angles<T>(x)) return each_lane<T, scalar::sin<T>>(x);
  return hn::IfThenElse(hn::Eq(x, splat<T>(0)), x, hn::Sin(Tag<T>(), x));  // keeps the sign of zero
}

template <class T>
HWY_INLINE Vec<T> cos(Vec<T> x) {
  return are_small_angles<T>(x) ? hn::Cos(Tag<T>(), x) : each_lane<T, scalar::cos<T>>(x);
}

}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
