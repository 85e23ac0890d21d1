#include "simd/micro/batch_norm.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/batch_norm.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

// So many periods are taken at a time, with the tables' entries in registers.
constexpr int64_t kPeriods = 8;

// Calls column(d, first, rows, entry) for one vector of entries, and the `rows` vectors of elements
// from `first` on that use them. D is Wide, or one lane of it for what is left of a period.
template <class Wide, class Column>
HWY_INLINE void for_each_column(const PeriodicRun& run, const Column& column) {
  for (int64_t first = 0; first < run.count;) {
    const int64_t rows = std::clamp<int64_t>((run.count - first) / run.period, 1, kPeriods);
    const int64_t width = std::min(run.period, run.count - first);
    int64_t entry = 0;
    for (; entry + kLanesOf<Wide> <= width; entry += kLanesOf<Wide>) {
      column(Wide(), first + entry, rows, entry);
    }
    for (; entry < width; ++entry) column(Single<hn::TFromD<Wide>>(), first + entry, rows, entry);
    first += rows * run.period;
  }
}

template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const float* source) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<float, D>(), source));
}

template <bool kIsGradient>
HWY_INLINE void accumulate_as(const PeriodicRun run, double* plain, double* weighted) {
  for_each_column<Tag<double>>(run, [&](auto d, int64_t at, int64_t rows, int64_t entry) HWY_ATTR {
    const auto center = load_widened(d, run.center + entry);
    auto sum = hn::LoadU(d, plain + entry);
    auto products = hn::LoadU(d, weighted + entry);
    for (; rows > 0; --rows, at += run.period) {
      const auto centered = hn::Sub(load_widened(d, run.x + at), center);
      const auto term = kIsGradient ? load_widened(d, run.dy + at) : centered;
      sum = hn::Add(sum, term);
      products = hn::MulAdd(term, centered, products);
    }
    hn::StoreU(sum, d, plain + entry);
    hn::StoreU(products, d, weighted + entry);
  });
}

HWY_FLATTEN void accumulate(const PeriodicRun& run, double* plain, double* weighted) {
  run.dy != nullptr ? accumulate_as<true>(run, plain, weighted)
                    : accumulate_as<false>(run, plain, weighted);
}

HWY_FLATTEN void transform(const PeriodicRun& shared, const float* scales, const float* shifts,
                           const float* dy_scales, float* y) {
  const PeriodicRun run = shared;  // a copy, which no store can alias
  for_each_column<Tag<float>>(run, [&](auto d, int64_t at, int64_t rows, int64_t entry) HWY_ATTR {
    const auto center = hn::LoadU(d, run.center + entry);
    const auto scale = hn::LoadU(d, scales + entry);
    const auto shift = hn::LoadU(d, shifts + entry);
    const auto dy_scale = hn::LoadU(d, dy_scales + entry);
    for (; rows > 0; --rows, at += run.period) {
      auto value = hn::MulAdd(hn::Sub(hn::LoadU(d, run.x + at), center), scale, shift);
      if (run.dy != nullptr) value = hn::MulAdd(hn::LoadU(d, run.dy + at), dy_scale, value);
      hn::StoreU(value, d, y + at);
    }
  });
}

BatchNormKernels batch_norm_kernels() { return {accumulate, transform}; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(batch_norm_kernels);

BatchNormKernels find_batch_norm_kernels() { return HWY_DYNAMIC_DISPATCH(batch_norm_kernels)(); }

}  // namespace opdock::simd
#endif
