// Row functions for arithmetic, comparisons, logic and `where`.
#include "simd/micro/rows.hpp"
#include "simd/micro/scalar.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/arithmetic.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

// A bool for each lane of T.
template <class T>
using Flags = hn::Vec<hn::Rebind<uint8_t, Tag<T>>>;

template <class T>
HWY_INLINE Flags<T> flags(Mask<T> mask) {
  using Bits = hwy::MakeUnsigned<T>;
  return hn::TruncateTo(hn::Rebind<uint8_t, Tag<T>>(),
                        hn::IfThenElseZero(hn::RebindMask(Tag<Bits>(), mask), splat<Bits>(1)));
}

template <class T>
HWY_INLINE Mask<T> is_negative(Vec<T> x) {
  return hn::Lt(x, splat<T>(0));
}

template <class T>
HWY_INLINE Vec<T> negative(Vec<T> x) {
  if constexpr (std::is_floating_point_v<T>) return hn::Neg(x);
  return hn::Sub(splat<T>(0), x);
}

template <class T>
HWY_INLINE Vec<T> absolute(Vec<T> x) {
  if constexpr (std::is_floating_point_v<T>) return hn::AndNot(splat<T>(-0.0), x);
  return hn::IfThenElse(is_negative<T>(x), negative<T>(x), x);
}

template <class T>
HWY_INLINE Vec<T> sign(Vec<T> x) {
  const Vec<T> rest = hn::IfThenElse(is_negative<T>(x), splat(static_cast<T>(-1)), x);
  return hn::IfThenElse(hn::Lt(splat<T>(0), x), splat<T>(1), rest);
}

template <class T>
HWY_INLINE Vec<T> power(Vec<T> x, Vec<T> y) {
  if (hn::AllTrue(Tag<T>(), hn::Eq(y, splat<T>(2)))) return hn::Mul(x, x);
  if (hn::AllTrue(Tag<T>(), hn::Eq(y, splat<T>(1)))) return x;  // the gradient of a square
  return each_lane<T, scalar::power<T>>(x, y);
}

template <class T>
HWY_INLINE Vec<T> where(Flags<T> condition, Vec<T> a, Vec<T> b) {
  Vec<T> wide;
  if constexpr (sizeof(T) == 1) {
    wide = condition;
  } else if constexpr (sizeof(T) == 8) {
    wide = hn::PromoteTo(Tag<T>(), hn::PromoteTo(hn::Rebind<uint32_t, Tag<T>>(), condition));
  } else {
    wide = hn::PromoteTo(Tag<T>(), condition);
  }
  return hn::IfThenElse(hn::Eq(wide, splat<T>(0)), b, a);
}

// The operators that are one expression.
template <class T>
struct Simple {
  using V = Vec<T>;
  static V same(V x) { return x; }
  static V relu(V x) { return hn::IfThenZeroElse(is_negative<T>(x), x); }
  static V floor(V x) { return hn::CopySign(hn::Floor(x), x); }
  static V ceil(V x) { return hn::CopySign(hn::Ceil(x), x); }
  static V round(V x) { return hn::CopySign(hn::Round(x), x); }
  static V sqrt(V x) { return hn::Sqrt(x); }
  static V subtract(V a, V b) { return hn::Sub(a, b); }
  static V divide(V a, V b) { return hn::Div(a, b); }
  static V floor_divide(V a, V b) { return each_lane<T, scalar::floor_divide<T>>(a, b); }
  static V remainder(V a, V b) { return each_lane<T, scalar::remainder<T>>(a, b); }
  static V prelu(V x, V slope) { return hn::IfThenElse(is_negative<T>(x), hn::Mul(x, slope), x); }
  static V gate(V x, V control) { return hn::IfThenZeroElse(hn::Le(control, splat<T>(0)), x); }
  // A host's memory may hold a true that is not 1.
  static V truth(V x) { return hn::Min(x, splat<T>(1)); }
  static V logical_not(V x) { return hn::Xor(truth(x), splat<T>(1)); }
  static V logical_and(V a, V b) { return truth(hn::Min(a, b)); }
  static V logical_or(V a, V b) { return truth(hn::Or(a, b)); }
  static V logical_xor(V a, V b) { return hn::Xor(truth(a), truth(b)); }
  static Flags<T> isnan(V x) { return flags<T>(is_nan<T>(x)); }
  static Flags<T> equal(V a, V b) { return flags<T>(hn::Eq(a, b)); }
  static Flags<T> not_equal(V a, V b) { return flags<T>(hn::Not(hn::Eq(a, b))); }
  static Flags<T> less(V a, V b) { return flags<T>(hn::Lt(a, b)); }
  static Flags<T> less_equal(V a, V b) { return flags<T>(hn::Or(hn::Lt(a, b), hn::Eq(a, b))); }
  static Flags<T> greater(V a, V b) { return less(b, a); }
  static Flags<T> greater_equal(V a, V b) { return less_equal(b, a); }
};

template <class T>
RowFunction find_for_numbers(std::string_view op) {
  using S = Simple<T>;
  if (op == "add") return Mapped<add<T>, T, T>::run;
  if (op == "subtract") return Mapped<S::subtract, T, T>::run;
  if (op == "multiply") return Mapped<multiply<T>, T, T>::run;
  if (op == "floor_divide") return Mapped<S::floor_divide, T, T>::run;
  if (op == "remainder") return Mapped<S::remainder, T, T>::run;
  if (op == "pow") return Mapped<power<T>, T, T>::run;
  if (op == "maximum") return Mapped<maximum<T>, T, T>::run;
  if (op == "minimum") return Mapped<minimum<T>, T, T>::run;
  if (op == "negative") return Mapped<negative<T>, T>::run;
  if (op == "abs") return Mapped<absolute<T>, T>::run;
  if (op == "sign") return Mapped<sign<T>, T>::run;
  if (op == "relu") return Mapped<S::relu, T>::run;
  if (op == "equal") return Mapped<S::equal, T, T>::run;
  if (op == "not_equal") return Mapped<S::not_equal, T, T>::run;
  if (op == "less") return Mapped<S::less, T, T>::run;
  if (op == "less_equal") return Mapped<S::less_equal, T, T>::run;
  if (op == "greater") return Mapped<S::greater, T, T>::run;
  if (op == "greater_equal") return Mapped<S::greater_equal, T, T>::run;
  if constexpr (std::is_floating_point_v<T>) {
    if (op == "divide") return Mapped<S::divide, T, T>::run;
    if (op == "prelu") return Mapped<S::prelu, T, T>::run;
    if (op == "gate") return Mapped<S::gate, T, T>::run;
    if (op == "floor") return Mapped<S::floor, T>::run;
    if (op == "ceil") return Mapped<S::ceil, T>::run;
    if (op == "round") return Mapped<S::round, T>::run;
    if (op == "sqrt") return Mapped<S::sqrt, T>::run;
    if (op == "isnan") return Mapped<S::isnan, T>::run;
  } else if (op == "floor" || op == "ceil" || op == "round") {
    using Bits = std::make_unsigned_t<T>;
    return Mapped<Simple<Bits>::same, Bits>::run;
  }
  return nullptr;
}

RowFunction find_logic(std::string_view op) {
  using S = Simple<uint8_t>;
  if (op == "logical_not") return Mapped<S::logical_not, uint8_t>::run;
  if (op == "logical_and") return Mapped<S::logical_and, uint8_t, uint8_t>::run;
  if (op == "logical_or") return Mapped<S::logical_or, uint8_t, uint8_t>::run;
  if (op == "logical_xor") return Mapped<S::logical_xor, uint8_t, uint8_t>::run;
  return nullptr;
}

RowFunction arithmetic(std::string_view op, DType dtype) {
  if (op == "where") {
    return with_bits(size_of(dtype), []<class T>(T) -> RowFunction {
      return Mapped<where<T>, uint8_t, T, T>::run;
    });
  }
  if (op == "copy") {
    return with_bits(size_of(dtype),
                     []<class T>(T) -> RowFunction { return Mapped<Simple<T>::same, T>::run; });
  }
  if (dtype == DType::kBool) return find_logic(op);
  return with_working_type(dtype, [&]<class T>(T) { return find_for_numbers<T>(op); });
}

const char* target() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(arithmetic);
HWY_EXPORT(target);

RowFunction find_arithmetic(std::string_view op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(arithmetic)(op, dtype);
}

const char* target_name() { return HWY_DYNAMIC_DISPATCH(target)(); }

}  // namespace opdock::simd
#endif
