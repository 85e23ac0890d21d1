// Row functions for exp, log and their kin, and the steps of softmax.
#include <numbers>

#include "simd/micro/reduce.hpp"
#include "simd/micro/scalar.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/transcendental.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE Vec<T> gelu(Vec<T> x) {
  if constexpr (sizeof(T) == 8) {
    const Vec<T> half = hn::Mul(x, splat<T>(0.5));
    return hn::MulAdd(half, erf<T>(hn::Mul(x, splat<T>(std::numbers::sqrt2 / 2))), half);
  } else {
    // A minimax fit of the logarithm of the normal distribution's tail, which leaves the result
    // within 1.2e-7 up to `far`. Beyond that, the tail is less than a rounding of 1.
    constexpr float kLogTail[] = {1.95145549e-06F, -1.44080093e-06F, -0.000416228228F,
                                  0.0053256005F,   -0.0366856195F,   -0.318202257F,
                                  -0.797896624F,   -0.693146944F};
    const Vec<T> far = splat(5.75F);
    const Vec<T> size = hn::Abs(x);
    const Vec<T> tail = hn::IfThenElseZero(
        hn::Lt(size, far),
        Exponential<Vec<T>>(polynomial(lowered(size, far), kLogTail)).moderate());
    return hn::Mul(x, hn::IfThenElse(hn::Lt(x, splat(0.0F)), tail, hn::Sub(splat(1.0F), tail)));
  }
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
template <class T>
HWY_INLINE Vec<T> gelu_tanh(Vec<T> x) {
  constexpr double kFactor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Vec<T> slope = hn::MulAdd(hn::Mul(x, x), splat<T>(0.044715 * kFactor), splat<T>(kFactor));
  return hn::Mul(x, sigmoid<T>(hn::Mul(x, slope)));
}

template <class T>
RowFunction find(std::string_view op) {
  if (op == "exp") return Mapped<exp<T>, T>::run;
  if (op == "log") return Mapped<log<T>, T>::run;
  if (op == "expm1") return Mapped<expm1<T>, T>::run;
  if (op == "log1p") return Mapped<log1p<T>, T>::run;
  if (op == "tanh") return Mapped<tanh<T>, T>::run;
  if (op == "sigmoid") return Mapped<sigmoid<T>, T>::run;

  if (op == "silu") return Mapped<silu<T>, T>::run;
  if (op == "erf") return Mapped<erf<T>, T>::run;
  if (op == "gelu") return Mapped<gelu<T>, T>::run;
  if (op == "gelu_tanh") return Mapped<gelu_tanh<T>, T>::run;
  if (op == "sin") return Mapped<sin<T>, T>::run;
  if (op == "cos") return Mapped<cos<T>, T>::run;
  return nullptr;
}

RowFunction transcendental(std::string_view op, DType dtype) {
  if (dtype == DType::kFloat32) return find<float>(op);
  return dtype == DType::kFloat64 ? find<double>(op) : nullptr;
}

template <class T>
HWY_INLINE Vec<T> shifted_exp(Vec<T> x, Vec<T> shift) {
  return bounded_exp<T>(hn::Sub(x, shift));
}

template <class T>
HWY_INLINE Vec<T> divide(Vec<T> x, Vec<T> divisor) {
  return hn::Div(x, divisor);
}

template <class T, auto Function>
void with_totals(const Slab& slab, bool across, const std::byte* totals, std::byte* target,
                 Slab::Strides strides) {
  T repeated[kMaxLanes];
  for (int64_t row = 0; row < slab.rows; ++row) {
    Source total{totals + row * slab.pitch * sizeof(T), Source::kWhole};
    if (across) {
      const Vec<T> value = splat(reinterpret_cast<const T*>(totals)[row]);
      for (int64_t i = 0; i < kMaxLanes; i += kLanes<T>) hn::StoreU(value, Tag<T>(), repeated + i);
      total = {reinterpret_cast<const std::byte*>(repeated), Source::kRepeating};
    }
    for (int64_t depth = 0; depth < slab.depth; ++depth) {
      const Source inputs[] = {
          {slab.data + row * slab.strides.row + depth * slab.strides.depth, Source::kWhole}, total};
      Mapped<Function, T, T>::run(target + row * strides.row + depth * strides.depth, inputs,
                                  slab.columns);
    }
  }
}

Normalizer normalizer(DType dtype) {
  const auto table = []<class T>(T) {
    return Normalizer{with_totals<T, shifted_exp<T>>, with_totals<T, divide<T>>};
  };
  return dtype == DType::kFloat32 ? table(float{}) : table(double{});
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(normalizer);
HWY_EXPORT(transcendental);

Normalizer find_normalizer(DType dtype) { return HWY_DYNAMIC_DISPATCH(normalizer)(dtype); }

RowFunction find_transcendental(std::string_view op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(transcendental)(op, dtype);
}

}  // namespace opdock::simd
#endif
