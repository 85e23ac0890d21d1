#include "simd/micro/quantize.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/quantize.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/quantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE Vec<float> dequantized(hn::Vec<LikeFloats<T>> q, Vec<float> scale, Vec<float> zero) {
  const Vec<float> number = hn::ConvertTo(Tag<float>(), hn::PromoteTo(Tag<int32_t>(), q));
  return hn::Mul(hn::Sub(number, zero), scale);
}

RowFunction conversion_row(DType dtype, bool quantizes) {
  const auto of = [&]<class T>(T) -> RowFunction {
    return quantizes ? Mapped<quantized<T>, float, float, float>::run
                     : Mapped<dequantized<T>, T, float, float>::run;
  };
  if (size_of(dtype) == 1) return dtype == DType::kInt8 ? of(int8_t{}) : of(uint8_t{});
  return dtype == DType::kInt16 ? of(int16_t{}) : of(uint16_t{});
}

void pool_bytes(const BytePixels& pixels, uint8_t* greatest) {
  using Bytes = hn::ScalableTag<uint8_t>;
  const auto flip = hn::Set(Bytes(), pixels.flip);
  for (int64_t channel = 0; channel < pixels.channels; channel += kLanesOf<Bytes>) {
    const int64_t count = std::min<int64_t>(pixels.channels - channel, kLanesOf<Bytes>);
    auto most = hn::Zero(Bytes());
    for (int64_t i = 0; i < pixels.counts[0]; ++i) {
      for (int64_t j = 0; j < pixels.counts[1]; ++j) {
        const uint8_t* pixel = pixels.first + i * pixels.steps[0] + j * pixels.steps[1] + channel;
        for (int64_t k = 0; k < pixels.counts[2]; ++k, pixel += pixels.steps[2])
          most = hn::Max(most, hn::Xor(load_first(Bytes(), pixel, count), flip));
      }
    }
    store_first(hn::Xor(most, flip), greatest + channel, count);
  }
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(conversion_row);
HWY_EXPORT(pool_bytes);

RowFunction find_quantize(DType dtype) { return HWY_DYNAMIC_DISPATCH(conversion_row)(dtype, true); }

RowFunction find_dequantize(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(conversion_row)(dtype, false);
}

PoolBytes find_byte_pooling() { return HWY_DYNAMIC_DISPATCH(pool_bytes); }

}  // namespace opdock::simd
#endif
