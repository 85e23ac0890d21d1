// Transcendental functions for every input. Highway's are right only within a range.
#if defined(OPDOCK_SIMD_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDOCK_SIMD_MATH_INL
#undef OPDOCK_SIMD_MATH_INL
#else
#define OPDOCK_SIMD_MATH_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <utility>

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

// exp(x) in float32, as 2^n (1 + rest). Each step of a small recurrent layer waits for two of these
// in turn, so the series is arranged for latency.
template <class V>
class Exponential {
 public:
  explicit HWY_INLINE Exponential(V x) : shifted_(hn::MulAdd(x, of(1.44269504F), of(kRounder))) {
    const V r = hn::MulAdd(n(), of(2.12194440e-4F), hn::MulAdd(n(), of(-0.693359375F), x));
    const V square = hn::Mul(r, r);
    const V low = hn::MulAdd(r, of(1.0F / 6), of(0.5F));
    const V middle = hn::MulAdd(r, of(1.0F / 120), of(1.0F / 24));
    const V high = hn::MulAdd(r, of(1.0F / 5040), of(1.0F / 720));
    rest_ = hn::MulAdd(hn::Mul(square, square), hn::MulAdd(square, high, middle),
                       hn::MulAdd(square, low, r));
  }

  // These two need 2^n to be a normal number.
  HWY_INLINE V moderate() const { return hn::MulAdd(power(bits()), rest_, power(bits())); }
  HWY_INLINE V less_one() const {
    return hn::MulAdd(power(bits()), rest_, hn::Sub(power(bits()), of(1)));
  }

  // For n from -126 to 128, where it is infinite.
  HWY_INLINE V plus_one() const { return hn::MulAdd(power(bits()), hn::Add(rest_, of(1)), of(1)); }

  // It may overflow, or be subnormal.
  HWY_INLINE V any() const {
#if HWY_TARGET == HWY_AVX3
    if constexpr (sizeof(V) == 64) return V{_mm512_scalef_ps(hn::Add(rest_, of(1)).raw, n().raw)};
#endif
    const auto one = hn::BitCast(Bits(), of(kRounder));
    const auto half = hn::ShiftRight<1>(hn::Sub(bits(), one));
    const V first = power(hn::Add(half, one));
    return hn::Mul(hn::MulAdd(first, rest_, first), power(hn::Sub(bits(), half)));
  }

 private:
  using D = hn::DFromV<V>;
  using Bits = hn::RebindToSigned<D>;
  // Adding this rounds to an integer, and leaves a float's exponent in the low bits.
  static constexpr float kRounder = 0x1.8p23F + 127;

  static HWY_INLINE V of(float value) { return hn::Set(D(), value); }
  static HWY_INLINE V power(hn::Vec<Bits> bits) {
    return hn::BitCast(D(), hn::ShiftLeft<23>(bits));
  }
  HWY_INLINE hn::Vec<Bits> bits() const { return hn::BitCast(Bits(), shifted_); }
  HWY_INLINE V n() const { return hn::Sub(shifted_, of(kRounder)); }

  V shifted_;
  V rest_;
};

// For an x that is not past kHighestExponent. Like the next four, it takes vectors of any width.
template <class T, class V = Vec<T>>
HWY_INLINE V bounded_exp(V x) {
  // Just past where the result rounds to zero. Arithmetic that underflows is slow, and masked
  // scores in a softmax would all cause it.
  const auto vanishes = hn::Lt(x, hn::Set(hn::DFromV<V>(), T{sizeof(T) == 4 ? -104 : -746}));
  const V inside = hn::IfThenZeroElse(vanishes, x);
  if constexpr (sizeof(T) == 4) {
    return hn::IfThenZeroElse(vanishes, Exponential<V>(inside).any());
  } else {
    const V result = hn::Exp(Tag<T>(), at_most(inside, kHighestExponent<T>));
    return hn::IfThenElse(is_nan<T>(x), x, hn::IfThenZeroElse(vanishes, result));
  }
}

template <class T, class V = Vec<T>>
HWY_INLINE V exp(V x) {
  return bounded_exp<T>(lowered(x, hn::Set(hn::DFromV<V>(), kHighestExponent<T>)));
}

// exp(x) - 1, for an x of moderate size.
template <class T, class V = Vec<T>>
HWY_INLINE V moderate_expm1(V x) {
  if constexpr (sizeof(T) == 4) {
    return Exponential<V>(x).less_one();
  } else {
    return hn::IfThenElse(is_nan<T>(x), x, hn::Expm1(Tag<T>(), at_most(x, kHighestExponent<T>)));
  }
}

template <class T, class V = Vec<T>>
HWY_INLINE V tanh(V x) {
  const hn::DFromV<V> d;
  constexpr T kSaturated = 40;
  const V grown = moderate_expm1<T>(lowered(hn::Abs(hn::Add(x, x)), hn::Set(d, kSaturated)));
  return hn::CopySignToAbs(hn::Div(grown, hn::Add(grown, hn::Set(d, T{2}))), x);
}

template <class T, class V = Vec<T>>
HWY_INLINE V sigmoid(V x) {
  const hn::DFromV<V> d;
  const V one = hn::Set(d, T{1});
  const V small = bounded_exp<T>(hn::Or(x, hn::Set(d, -T{0})));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), small, one), hn::Add(small, one));
}

// Below this, exp is not a normal number.
inline constexpr float kLowestNormalExponent = -87;

// 1 / sigmoid(x) in float32. It is infinite from -88.4 down, where a sigmoid is subnormal.
template <class V>
HWY_INLINE V inverse_sigmoid(V x) {
  const hn::DFromV<V> d;
  return Exponential<V>(lowered(raised(hn::Neg(x), hn::Set(d, kLowestNormalExponent)),
                                hn::Set(d, kHighestExponent<float>)))
      .plus_one();
}

// x * sigmoid(x), except that a result below 1e-36 may be zero.
template <class T>
HWY_INLINE Vec<T> silu(Vec<T> x) {
  if constexpr (sizeof(T) == 8) {
    return hn::Mul(x, sigmoid<T>(x));
  } else {
    return hn::Div(x, inverse_sigmoid(x));
  }
}

// exp(x) for an x that is not positive, as a weight beside one of 1. What would be subnormal is 0.
template <class T>
HWY_INLINE Vec<T> softmax_weight(Vec<T> x) {
  if constexpr (sizeof(T) == 8) {
    return bounded_exp<T>(x);
  } else {
    const Vec<T> lowest = splat(kLowestNormalExponent);
    return hn::IfThenZeroElse(hn::Lt(x, lowest), Exponential<Vec<T>>(raised(x, lowest)).moderate());
  }
}

// The largest of a row, and the sum of exp(x - largest) over it.
struct Spread {
  double largest;
  double total;
};

// Keeps those exponentials in `kept`, which may be the row itself, or null. A NaN may be lost to
// the maximum, but reaches the sum.
template <class T>
HWY_INLINE Spread spread_of(const std::byte* row, int64_t count, std::byte* kept) {
  const Vec<T> lowest = splat(-std::numeric_limits<T>::infinity());
  Vec<T> largest = lowest;
  Vec<T> other = lowest;  // so that one maximum need not wait for the last
  for_each_vector<T>(0, count, [&](auto place) HWY_ATTR {
    largest = std::exchange(other, hn::Max(largest, place.load(row, lowest)));
  });
  largest = hn::Max(largest, other);
  largest = hn::MaxOfLanes(Tag<T>(), largest);
  // Summing in parts keeps the error small over a long row.
  constexpr int64_t kPart = 1024;
  double total = 0;
  for (int64_t first = 0; first < count; first += kPart) {
    Vec<T> part = splat<T>(0);
    for_each_vector<T>(first, std::min(first + kPart, count), [&](auto place) HWY_ATTR {
      const Vec<T> weight = softmax_weight<T>(hn::Sub(place.load(row, lowest), largest));
      if (kept != nullptr) place.store(weight, kept);
      part = hn::Add(part, weight);
    });
    total += hn::GetLane(hn::SumOfLanes(Tag<T>(), part));
  }
  return {hn::GetLane(largest), total};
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
  const Vec<T> far = splat<T>(40);
  const Vec<T> near = moderate_expm1<T>(lowered(raised(x, hn::Neg(far)), far));
  return hn::IfThenElse(hn::Lt(far, x), exp<T>(x), hn::CopySign(near, x));
}

// log(1 + x), scaled by how much of x the sum has kept.
template <class T>
HWY_INLINE Vec<T> log1p(Vec<T> x) {
  const Vec<T> sum = hn::Add(x, splat<T>(1));
  const Vec<T> kept = hn::Sub(sum, splat<T>(1));
  const Vec<T> scale = hn::IfThenElse(hn::Eq(kept, x), splat<T>(1), hn::Div(x, kept));
  return hn::IfThenElse(hn::Eq(kept, splat<T>(0)), x, hn::Mul(log<T>(sum), scale));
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
    const Vec<T> far =
        hn::Sub(one, Exponential<Vec<T>>(polynomial(hn::Sub(size, one), kFar)).moderate());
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
