// What the row functions share. Like all Highway code, it is compiled once for each target.
#if defined(OPDOCK_SIMD_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDOCK_SIMD_VECTORS_INL
#undef OPDOCK_SIMD_VECTORS_INL
#else
#define OPDOCK_SIMD_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "simd/micro/rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::CappedTag<T, kMaxLanes>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
using Mask = hn::Mask<Tag<T>>;
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

template <class T>
HWY_INLINE Vec<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}

// Whether the target can mask a load or store of these lanes, touching no others.
template <class D>
inline constexpr bool kMasksMemory = HWY_TARGET == HWY_AVX3 ||
                                     (HWY_TARGET == HWY_AVX2 && sizeof(hn::TFromD<D>) >= 4);

// The other lanes are zero.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t count) {
  if constexpr (kMasksMemory<D>) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  } else {
    hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
    std::copy_n(from, std::min<int64_t>(count, std::size(lanes)), lanes);
    return hn::LoadU(d, lanes);
  }
}

template <class V>
HWY_INLINE void store_first(V value, hn::TFromV<V>* to, int64_t count) {
  using D = hn::DFromV<V>;
  if constexpr (kMasksMemory<D>) {
    hn::BlendedStore(value, hn::FirstN(D(), count), D(), to);
  } else {
    hn::TFromV<V> lanes[hn::MaxLanes(D())];
    hn::StoreU(value, D(), lanes);
    std::copy_n(lanes, std::min<int64_t>(count, std::size(lanes)), to);
  }
}

template <class T>
HWY_INLINE Mask<T> is_nan(Vec<T> x) {
  return hn::Not(hn::Eq(x, x));
}

// Unlike Highway's, these two give NaN if either operand is NaN.
template <class T>
HWY_INLINE Vec<T> maximum(Vec<T> a, Vec<T> b) {
  if constexpr (std::is_integral_v<T>) return hn::Max(a, b);
  return hn::IfThenElse(hn::Or(hn::Lt(b, a), is_nan<T>(a)), a, b);
}

template <class T>
HWY_INLINE Vec<T> minimum(Vec<T> a, Vec<T> b) {
  if constexpr (std::is_integral_v<T>) return hn::Min(a, b);
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), is_nan<T>(a)), a, b);
}

template <class T>
HWY_INLINE Vec<T> add(Vec<T> a, Vec<T> b) {
  return hn::Add(a, b);
}

template <class T>
HWY_INLINE Vec<T> multiply(Vec<T> a, Vec<T> b) {
  return hn::Mul(a, b);
}

// Applies a scalar function, for what has no vector form.
template <class T, auto Function, class... Rest>
HWY_NOINLINE Vec<T> each_lane(Vec<T> first, Rest... rest) {
  T lanes[2][kLanes<T>];
  hn::StoreU(first, Tag<T>(), lanes[0]);
  (hn::StoreU(rest, Tag<T>(), lanes[1]), ...);
  for (int64_t i = 0; i < kLanes<T>; ++i) {
    if constexpr (sizeof...(rest) == 0) {
      lanes[0][i] = Function(lanes[0][i]);
    } else {
      lanes[0][i] = Function(lanes[0][i], lanes[1][i]);
    }
  }
  return hn::LoadU(Tag<T>(), lanes[0]);
}

// The row function that applies `Function` to vectors of its inputs, which have the types `In`.
template <auto Function, class... In>
struct Mapped {
  static void run(std::byte* output, const Source* inputs, int64_t count) {
    apply(output, inputs, count, std::index_sequence_for<In...>());
  }

 private:
  using Widest = std::tuple_element_t<sizeof...(In) - 1, std::tuple<In...>>;
  template <class T>
  using Lanes = hn::Rebind<T, Tag<Widest>>;
  using Result = decltype(Function(hn::Zero(Lanes<In>())...));

  template <size_t... kInput>
  static HWY_INLINE void apply(std::byte* output, const Source* inputs, int64_t count,
                               std::index_sequence<kInput...> /*indices*/) {
    const Source sources[] = {inputs[kInput]...};
    auto* results = reinterpret_cast<hn::TFromV<Result>*>(output);
    int64_t i = 0;
    for (; i + kLanes<Widest> <= count; i += kLanes<Widest>) {
      hn::StoreU(Function(hn::LoadU(Lanes<In>(), sources[kInput].template at<In>(i))...),
                 hn::DFromV<Result>(), results + i);
    }
    if (i == count) return;
    store_first(Function(load_first(Lanes<In>(), sources[kInput].template at<In>(i), count - i)...),
                results + i, count - i);
  }
};

}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
