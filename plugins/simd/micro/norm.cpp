#include "simd/micro/norm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/norm.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using D = Tag<float>;
using V = Vec<float>;
constexpr int64_t kStep = kLanes<float>;

HWY_INLINE float total(V lanes) { return hn::GetLane(hn::SumOfLanes(D(), lanes)); }

// Short runs are added in float32 and their sums in float64, so the error does not grow with a row.
template <bool kSquares>
float mean_of(const float* x, float center, int64_t count) {
  constexpr int64_t kRun = 64 * kStep;
  const auto plus = [&](V sum, V centered) HWY_ATTR {
    return kSquares ? hn::MulAdd(centered, centered, sum) : hn::Add(centered, sum);
  };
  const auto at = [&](int64_t i) HWY_ATTR { return hn::Sub(hn::LoadU(D(), x + i), splat(center)); };
  double sum = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(i + kRun, count);
    V even = hn::Zero(D());
    V odd = hn::Zero(D());
    for (; i + 2 * kStep <= end; i += 2 * kStep) {
      even = plus(even, at(i));
      odd = plus(odd, at(i + kStep));
    }
    for (; i < end; i += kStep) {
      const V centered = hn::Sub(load_first(D(), x + i, end - i), splat(center));
      even = plus(even, hn::IfThenElseZero(hn::FirstN(D(), end - i), centered));
    }
    sum += total(hn::Add(even, odd));
  }
  return static_cast<float>(sum / static_cast<double>(count));
}

float mean(const float* x, int64_t count) { return mean_of<false>(x, 0, count); }

void standardize(const float* x, float center, float factor, float* y, int64_t count) {
  const auto of = [&](V value)
                      HWY_ATTR { return hn::Mul(hn::Sub(value, splat(center)), splat(factor)); };
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) hn::StoreU(of(hn::LoadU(D(), x + i)), D(), y + i);
  if (i < count) store_first(of(load_first(D(), x + i, count - i)), y + i, count - i);
}

RowWeights weigh(float* x, int64_t count) {
  auto* row = reinterpret_cast<std::byte*>(x);
  const Spread spread = spread_of<float>(row, count, row);
  return {static_cast<float>(spread.largest), spread.total};
}

void softmax(float* x, int64_t count) {
  standardize(x, 0, static_cast<float>(1 / weigh(x, count).total), x, count);
}

constexpr RowKernels kRowKernels{mean, mean_of<true>, standardize, softmax, weigh};

const RowKernels* find_row_kernels() { return &kRowKernels; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(find_row_kernels);

const RowKernels& row_kernels() { return *HWY_DYNAMIC_DISPATCH(find_row_kernels)(); }

}  // namespace opdock::simd
#endif
