// Loads and stores of a part of a vector, which touch no memory outside that part.
// Highway includes this once for each target.
#if defined(OPDOCK_SIMD_LINEAR_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDOCK_SIMD_LINEAR_LANES_INL
#undef OPDOCK_SIMD_LINEAR_LANES_INL
#else
#define OPDOCK_SIMD_LINEAR_LANES_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::linear::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
inline constexpr int kLanesOf = static_cast<int>(hn::MaxLanes(D()));
template <class T>
using Whole = hn::CappedTag<T, 64 / sizeof(T)>;
template <class T>
using Half = hn::CappedTag<T, HWY_MAX(kLanesOf<Whole<T>> / 2, 1)>;
template <class T>
using Single = hn::CappedTag<T, 1>;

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

}  // namespace opdock::simd::linear::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
