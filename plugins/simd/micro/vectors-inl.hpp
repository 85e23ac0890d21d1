// What all the vector code shares. Like all Highway code, it is compiled once for each target.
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

template <class D>
inline constexpr int kLanesOf = static_cast<int>(hn::MaxLanes(D()));
template <class T>
using Half = hn::CappedTag<T, HWY_MAX(kLanes<T> / 2, 1)>;
template <class T>
using Single = hn::CappedTag<T, 1>;

inline constexpr int kRegisters =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 32 : 16;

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
    if (count >= kLanesOf<D>) return hn::LoadU(d, from);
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

// The lanes from `begin` up to `end`. Either bound may lie outside the vector.
template <class D>
class Part {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE Part(int64_t begin, int64_t end)
      : begin_(HWY_MIN(HWY_MAX(begin, 0), kLanesOf<D>)),
        end_(HWY_MIN(HWY_MAX(end, 0), kLanesOf<D>)),
        mask_(hn::AndNot(hn::FirstN(D(), begin_), hn::FirstN(D(), end_))) {}

  // The other lanes come from `rest`.
  HWY_INLINE hn::Vec<D> load(const T* source, hn::Vec<D> rest) const {
    if constexpr (kHasMasks) {
      return hn::IfThenElse(mask_, hn::MaskedLoad(mask_, D(), source), rest);
    } else {
      if (end_ - begin_ == kLanesOf<D>) return hn::LoadU(D(), source);
      T lanes[kLanesOf<D>];
      hn::StoreU(rest, D(), lanes);
      for (int64_t i = begin_; i < end_; ++i) lanes[i] = source[i];
      return hn::LoadU(D(), lanes);
    }
  }

  HWY_INLINE void store(hn::Vec<D> value, T* target) const {
    if (end_ - begin_ == kLanesOf<D>) {
      hn::StoreU(value, D(), target);
    } else if constexpr (kHasMasks) {
      hn::BlendedStore(value, mask_, D(), target);
    } else {
      T lanes[kLanesOf<D>];
      hn::StoreU(value, D(), lanes);
      for (int64_t i = begin_; i < end_; ++i) target[i] = lanes[i];
    }
  }

 private:
  // Elsewhere Highway's masked operations touch the whole vector.
  static constexpr bool kHasMasks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && kLanesOf<D> >= 4;

  int64_t begin_;
  int64_t end_;
  hn::Mask<D> mask_;
};

// A Part that is known to be all of the vector.
template <class D>
struct All {
  HWY_INLINE hn::Vec<D> load(const hn::TFromD<D>* source, hn::Vec<D> /*rest*/) const {
    return hn::LoadU(D(), source);
  }
  HWY_INLINE void store(hn::Vec<D> value, hn::TFromD<D>* target) const {
    hn::StoreU(value, D(), target);
  }
};

// The elements of one vector: all of its lanes, or the first `count`.
template <class T, bool kIsWhole>
struct Place {
  HWY_INLINE Vec<T> load(const std::byte* array) const {
    const T* from = reinterpret_cast<const T*>(array) + index;
    if constexpr (kIsWhole) return hn::LoadU(Tag<T>(), from);
    return load_first(Tag<T>(), from, count);
  }
  // With `rest` in the other lanes.
  HWY_INLINE Vec<T> load(const std::byte* array, Vec<T> rest) const {
    if constexpr (kIsWhole) return load(array);
    return hn::IfThenElse(hn::FirstN(Tag<T>(), count), load(array), rest);
  }
  HWY_INLINE void store(Vec<T> value, std::byte* array) const {
    T* to = reinterpret_cast<T*>(array) + index;
    kIsWhole ? hn::StoreU(value, Tag<T>(), to) : store_first(value, to, count);
  }

  int64_t index;
  int64_t count;
};

template <class T, class Visit>
HWY_INLINE void for_each_vector(int64_t begin, int64_t end, const Visit& visit) {
  int64_t i = begin;
  for (; i + kLanes<T> <= end; i += kLanes<T>) visit(Place<T, true>{i, kLanes<T>});
  if (i < end) visit(Place<T, false>{i, end - i});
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

// These two bound x by a number, and keep its NaN. With a NaN, x86's instructions give their second
// operand.
template <class V>
HWY_INLINE V raised(V x, V low) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Max(low, x);
#else
  return hn::IfThenElse(hn::Lt(x, low), low, x);
#endif
}

template <class V>
HWY_INLINE V lowered(V x, V high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Min(high, x);
#else
  return hn::IfThenElse(hn::Lt(high, x), high, x);
#endif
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
