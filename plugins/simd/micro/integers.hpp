// Products of unsigned bytes with signed ones, which are exact over their whole range, and the
// conversions around them.
#pragma once

#include <array>

#include "simd/micro/rows.hpp"

namespace opdock::simd {

inline constexpr int kMostIntegerRows = 8;
inline constexpr int64_t kMostIntegerColumns = 2 * kMaxLanes;
// Rows are staged in pieces of this length. One that is rounded here has a scale for each.
inline constexpr int64_t kStagedTerms = 64;

// What a row has for each block of its terms.
struct RowBlock {
  float scale;
  int32_t sum;  // less its zero point for each term
};

// A panel has, for each block: the sums of its columns as int32, and then for each quad of terms
// the four bytes of one column after another.
struct IntegerTile {
  const uint8_t* a;
  int64_t a_pitch;
  int64_t odd_offset;  // see IntegerTarget::stage
  const RowBlock* row_blocks;
  int32_t a_zero;
  const std::byte* panel;
  int64_t blocks;
  int64_t quads;         // of a block
  const int32_t* zeros;  // of the columns; null if all are 0
  const float* scales;   // of the columns; null to store the sums as int32
  float* y;
  int64_t y_pitch;
  int64_t columns;
};

struct IntegerTarget {
  int64_t width;
  int most_rows;
  double terms_per_cycle;  // of a vector of sums
  // Without an instruction for bytes, rows are staged as int16: the even terms, then the odd ones.
  bool splits_rows;
  // Readies terms in place, after an exclusive or with `flip`, and gives their sum.
  int32_t (*stage)(uint8_t* terms, int64_t count, uint8_t flip, int64_t odd_offset);
  // Rounds kStagedTerms floats to bytes whose zero point is 128, and gives their scale.
  float (*round)(const float* terms, uint8_t* bytes);
  std::array<void (*)(const IntegerTile& tile), kMostIntegerRows> multiply;  // by the rows, from 1
};

const IntegerTarget& integer_target();

// Row functions of the operators of those names, on integers of 8 or 16 bits.
RowFunction find_quantize(DType dtype);
RowFunction find_dequantize(DType dtype);

}  // namespace opdock::simd
