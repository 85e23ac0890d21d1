// Sums in registers, and the one way in which they leave: through a Finish.
#if defined(OPDOCK_SIMD_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDOCK_SIMD_SUMS_INL
#undef OPDOCK_SIMD_SUMS_INL
#else
#define OPDOCK_SIMD_SUMS_INL
#endif

#include "simd/micro/gemm.hpp"
#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {

template <class T, int kRows, int kVectors>
struct Destination {
  T* y;
  int64_t rows[kRows];
  int64_t vectors[kVectors];
  int64_t first_column;
  int64_t last_lanes;  // that are real, in the last vector
  bool pads;
  int64_t row_count = kRows;  // those after are dropped
};

// A function that uses this must be HWY_FLATTEN, or the sums would go through memory.
template <class D, int kRows, int kVectors>
struct Sums {
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;
  static constexpr int kLast = kVectors - 1;

  HWY_INLINE Sums() {
    for_each([](V& sum, int /*row*/, int /*vector*/) HWY_ATTR { sum = hn::Zero(D()); });
  }

  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) {
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) visit(all[r][v], r, v);
    }
  }

  // With kIsWhole, the last vector is known to be full.
  template <bool kIsWhole = false>
  HWY_INLINE void finish(const Finish<T>& how, const Destination<T, kRows, kVectors>& to) {
    apply<kIsWhole>(how, to);
    store<kIsWhole>(to);
  }

  template <bool kIsWhole>
  HWY_INLINE void apply(const Finish<T>& how, const Destination<T, kRows, kVectors>& to) {
    const auto load = [&](const T* source, int v) HWY_ATTR {
      return kIsWhole || v < kLast ? hn::LoadU(D(), source)
                                   : load_first(D(), source, to.last_lanes);
    };
    const auto with_columns = [&](PerColumn<T> operand, const auto& change) HWY_ATTR {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const V values = operand.values == nullptr ? hn::Zero(D())
                         : operand.is_shared
                             ? hn::Set(D(), *operand.values)
                             : load(operand.values + to.first_column + v * kLanesOf<D>, v);
#pragma GCC unroll 16
        for (int r = 0; r < kRows; ++r) all[r][v] = change(all[r][v], values);
      }
    };

    const auto with_all = [&](const auto& change) HWY_ATTR {
      for_each([&](V& sum, int /*row*/, int /*vector*/) HWY_ATTR { sum = change(sum); });
    };

    const V scale = hn::Set(D(), how.scale);
    if (how.bias.values != nullptr || how.scale != 1)
      with_columns(how.bias, [&](V sum, V bias) HWY_ATTR { return hn::MulAdd(sum, scale, bias); });
    if (const T* addend = how.addend) {
      for_each([&](V& sum, int r, int v) HWY_ATTR {
        if (r < to.row_count) sum = hn::Add(sum, load(addend + to.vectors[v] + to.rows[r], v));
      });
    }
    const V low = hn::Set(D(), how.low);
    const auto clamped = [&](V value) HWY_ATTR {
      return lowered(raised(value, low), hn::Set(D(), how.high));
    };
    if (how.activation == Activation::kRaise) {
      with_all([&](V sum) HWY_ATTR { return raised(sum, low); });
    } else if (how.activation == Activation::kClamp) {
      with_all(clamped);
    } else if (how.activation == Activation::kGate) {
      with_all([&](V sum) HWY_ATTR {
        return hn::Mul(sum, clamped(hn::MulAdd(sum, hn::Set(D(), how.gate_scale),
                                               hn::Set(D(), how.gate_shift))));
      });
    } else if (how.activation == Activation::kSlope) {
      with_columns(how.slope, [](V sum, V slope) HWY_ATTR {
        return hn::IfThenElse(hn::Lt(sum, hn::Zero(D())), hn::Mul(sum, slope), sum);
      });
    }
  }

  template <bool kIsWhole>
  HWY_INLINE void store(const Destination<T, kRows, kVectors>& to) {
    const bool is_ragged = !kIsWhole && to.last_lanes < kLanesOf<D>;
    for_each([&](V& sum, int r, int v) HWY_ATTR {
      if (r < to.row_count && v < kLast) hn::StoreU(sum, D(), to.y + to.vectors[v] + to.rows[r]);
    });
    T* last = to.y + to.vectors[kLast];
    if (is_ragged && !to.pads) {
      for_each([&](V& sum, int r, int v) HWY_ATTR {
        if (r < to.row_count && v == kLast) store_first(sum, last + to.rows[r], to.last_lanes);
      });
      return;
    }
    const auto real = hn::FirstN(D(), to.last_lanes);
    for_each([&](V& sum, int r, int v) HWY_ATTR {
      if (r < to.row_count && v == kLast)
        hn::StoreU(kIsWhole ? sum : hn::IfThenElseZero(real, sum), D(), last + to.rows[r]);
    });
  }

  V all[kRows][kVectors];
};

}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
