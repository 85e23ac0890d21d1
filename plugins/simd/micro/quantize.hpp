// Conversions between floats and the integers that stand for them, and pooling of those.
#pragma once

#include <array>

#include "simd/micro/rows.hpp"

namespace opdock::simd {

// Row functions of the operators of those names, on integers of 8 or 16 bits.
RowFunction find_quantize(DType dtype);
RowFunction find_dequantize(DType dtype);

// A box of pixels, each of some channels side by side.
struct BytePixels {
  const uint8_t* first;
  std::array<int64_t, 3> counts;
  std::array<int64_t, 3> steps;
  int64_t channels;
  uint8_t flip;  // after an exclusive or with this, bytes compare as unsigned
};

// Writes the greatest byte of each channel.
using PoolBytes = void (*)(const BytePixels& pixels, uint8_t* greatest);
PoolBytes find_byte_pooling();

}  // namespace opdock::simd
