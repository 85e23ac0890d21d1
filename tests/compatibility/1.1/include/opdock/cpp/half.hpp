// Scalar conversions for the 16-bit floats. They round to nearest, ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace opdock {

inline float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16U); }

inline uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return static_cast<uint16_t>(bits >> 16U | 0x40U);
  return static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U);
}

inline float from_float16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16U;
  const uint32_t rest = bits & 0x7fffU;
  uint32_t magnitude = (rest << 13U) + 0x38000000U;  // rebias the exponent
  if (rest >= 0x7c00U) magnitude = rest << 13U | 0x7f800000U;
  if (rest < 0x400U) magnitude = std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  return std::bit_cast<float>(sign | magnitude);
}

inline uint16_t to_float16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16U & 0x8000U;
  const uint32_t rest = std::bit_cast<uint32_t>(value) & 0x7fffffffU;
  uint32_t magnitude = 0;
  if (rest >= 0x47800000U) {  // 2^16 and above
    magnitude = std::isnan(value) ? 0x7e00U : 0x7c00U;
  } else if (rest < 0x38800000U) {  // subnormal: adding 0.5 rounds to a multiple of 2^-24
    magnitude = std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - 0x3f000000U;
  } else {
    magnitude = (rest - 0x38000000U + 0xfffU + (rest >> 13U & 1U)) >> 13U;
  }
  return static_cast<uint16_t>(sign | magnitude);
}

}  // namespace opdock
