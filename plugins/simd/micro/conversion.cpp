// Row functions for `cast`. Highway's conversions differ from ours in rounding and in range, so
// most are scalar code, in loops of a fixed length that the compiler vectorizes for each target.
#include <limits>

#include "opdock/cpp/half.hpp"
#include "simd/micro/rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/conversion.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

enum class Bool : uint8_t {};
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

// Rounds an inexact value to the neighbour with an odd last bit. Rounding that to fewer bits then
// gives what rounding `x` once would.
template <class From>
HWY_INLINE float to_odd_float(From x) {
  const auto nearest = static_cast<float>(x);
  if constexpr (std::is_same_v<From, float>) return nearest;
  using Exact = std::conditional_t<(std::numeric_limits<From>::digits > 53), long double, double>;
  const Exact size = std::abs(static_cast<Exact>(x));
  const Exact rounded = std::abs(nearest);
  const uint32_t truncated = std::bit_cast<uint32_t>(nearest) - (rounded > size ? 1 : 0);
  return std::bit_cast<float>(truncated | (rounded != size ? 1U : 0U));
}

template <class To, class From>
HWY_INLINE To saturate(From x) {
  using Limits = std::numeric_limits<To>;
  constexpr auto kLow = static_cast<From>(Limits::min());
  constexpr From kPastHigh = static_cast<From>((Limits::max() >> 1U) + 1) * 2;
  const From floored = x < kLow ? kLow : x;
  const auto within = static_cast<To>(floored < kPastHigh ? floored : 0);  // NaN too gives 0
  return x >= kPastHigh ? Limits::max() : within;
}

template <class To, class From>
HWY_INLINE To convert(From x) {
  if constexpr (std::is_same_v<From, Bool>) {
    return x != Bool{};
  } else if constexpr (std::is_same_v<From, Float16>) {
    return from_float16(static_cast<uint16_t>(x));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return from_bfloat16(static_cast<uint16_t>(x));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return To{to_float16(to_odd_float(x))};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return To{to_bfloat16(to_odd_float(x))};
  } else if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<To>(x != 0);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return saturate<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

template <class To, class From>
HWY_INLINE void convert_lanes(To* HWY_RESTRICT to, const From* HWY_RESTRICT from) {
  // Only the targets with instructions for float16 keep its infinities and round it correctly.
  constexpr bool kNative =
      HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON;
  const hn::Rebind<hwy::float16_t, Tag<float>> halves;
  if constexpr (kNative && std::is_same_v<From, Float16>) {
    for (int64_t i = 0; i < kMaxLanes; i += kLanes<To>) {
      const auto narrow = hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from + i));
      hn::StoreU(hn::PromoteTo(Tag<To>(), narrow), Tag<To>(), to + i);
    }
  } else if constexpr (kNative && std::is_same_v<To, Float16> && std::is_same_v<From, float>) {
    for (int64_t i = 0; i < kMaxLanes; i += kLanes<From>) {
      hn::StoreU(hn::DemoteTo(halves, hn::LoadU(Tag<From>(), from + i)), halves,
                 reinterpret_cast<hwy::float16_t*>(to + i));
    }
  } else if constexpr (std::is_same_v<To, int32_t> && sizeof(From) < 4) {
    constexpr bool kIsBool = std::is_same_v<From, Bool>;
    using Stored = std::conditional_t<kIsBool, uint8_t, From>;
    const hn::Rebind<Stored, Tag<To>> narrow;
    for (int64_t i = 0; i < kMaxLanes; i += kLanes<To>) {
      const auto wide =
          hn::PromoteTo(Tag<To>(), hn::LoadU(narrow, reinterpret_cast<const Stored*>(from + i)));
      hn::StoreU(kIsBool ? hn::Min(wide, splat<To>(1)) : wide, Tag<To>(), to + i);
    }
  } else {
    for (int64_t i = 0; i < kMaxLanes; ++i) to[i] = convert<To>(from[i]);
  }
}

template <class To, class From>
void convert_row(std::byte* output, const Source* inputs, int64_t count) {
  const Source source = inputs[0];
  auto* results = reinterpret_cast<To*>(output);
  int64_t i = 0;
  for (; i + kMaxLanes <= count; i += kMaxLanes) convert_lanes(results + i, source.at<From>(i));
  for (; i < count; ++i) results[i] = convert<To>(*source.at<From>(i));
}

template <class From>
RowFunction from_working(DType to) {
  if (to == DType::kBool) return convert_row<Bool, From>;
  if (to == DType::kFloat16) return convert_row<Float16, From>;
  if (to == DType::kBFloat16) return convert_row<BFloat16, From>;
  if (to == DType::kFloat32) return convert_row<float, From>;
  if (to == DType::kFloat64) return convert_row<double, From>;
  return with_bits(size_of(to), [&]<class Bits>(Bits) -> RowFunction {
    // Integers wrap, which is the same for either sign.
    if constexpr (std::is_floating_point_v<From>) {
      if (is_signed_integer(to)) return convert_row<std::make_signed_t<Bits>, From>;
    }
    return convert_row<Bits, From>;
  });
}

RowFunction conversion(DType from, DType to) {
  switch (from) {
    case DType::kBool:
      return convert_row<int32_t, Bool>;
    case DType::kUInt8:
      return convert_row<int32_t, uint8_t>;
    case DType::kInt8:
      return convert_row<int32_t, int8_t>;
    case DType::kInt16:
      return convert_row<int32_t, int16_t>;
    case DType::kUInt16:
      return convert_row<int32_t, uint16_t>;
    case DType::kUInt32:
      return convert_row<int64_t, uint32_t>;
    case DType::kFloat16:
      return convert_row<float, Float16>;
    case DType::kBFloat16:
      return convert_row<float, BFloat16>;
    default:
      return with_working_type(from, [&]<class From>(From) { return from_working<From>(to); });
  }
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(conversion);

RowFunction find_conversion(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(conversion)(from, to);
}

}  // namespace opdock::simd
#endif
