// Micro-kernels for the instructions that add several products to each lane. A word is the four
// bytes that a lane takes from each side: four 8-bit integers, or two bfloat16 numbers. Sums of
// integers are exact over their whole range.
#pragma once

#include "simd/micro/gemm.hpp"
#include "simd/micro/rows.hpp"

namespace opdock::simd {

inline constexpr int64_t kMostWordColumns = 2 * kMaxLanes;
// A row of floats that is rounded to bytes has a scale for each block of so many terms.
inline constexpr int64_t kRoundedTerms = 64;

// What a row of integers has for each block of its terms.
struct RowBlock {
  float scale;
  int32_t sum;  // less its zero point for each term
};

// A panel has, for each block: if it is of integers, the sums of its columns as int32; and then for
// each run and each of its words, that word of one column after another.
struct WordTile {
  const std::byte* a;             // the staged rows
  const int64_t* rows;            // where each starts, in bytes
  std::span<const int64_t> runs;  // likewise, from a row's start
  int64_t words;                  // of a run, in one block
  int64_t blocks = 1;
  const std::byte* panel = nullptr;
  Prefetch* next_panel = nullptr;

  // Only for integers. With `scales_blocks` the sums become floats, and otherwise they stay int32.
  int32_t a_zero = 0;
  const int32_t* zeros = nullptr;        // of the columns; null if all are 0
  const RowBlock* row_blocks = nullptr;  // needed with `zeros` or `scales_blocks`
  bool scales_blocks = false;
};

// The way of a panel's sums into a result whose rows are `pitch` elements apart.
struct WordEnd {
  const float* scales = nullptr;  // of the columns
  bool converts = false;          // from int32
  Finish<float> finish{};
  DType dtype = DType::kFloat32;  // or bytes
  std::byte* y = nullptr;
  int64_t pitch = 0;
  int64_t columns = 0;
  float y_scale = 1;
  float y_zero = 0;
};

// The terms of some pixels, on their way to where the micro-kernels read them.
struct Pixels {
  const std::byte* from;
  int64_t from_pitch;  // in bytes
  std::byte* to;
  int64_t to_pitch;
  int64_t count;
  int64_t terms;
  uint8_t flip;  // for an exclusive or with each integer
};

// One kind of word, on one instruction set.
struct WordFormat {
  int64_t width;  // of a panel
  int most_rows;
  double terms_per_cycle;  // of a vector of sums
  int64_t word_terms;
  // Without an instruction for bytes, they are staged as int16. A word of weights then has its
  // terms in the order 0, 2, 1, 3.
  int64_t staged_term_bytes;
  bool stages_signed;

  // It may write up to a vector past each pixel. Floats are rounded, and followed by zeros.
  void (*stage)(const Pixels& pixels);
  // By the rows, from 1. They write `width` sums for each row, one row after another.
  std::array<void (*)(const WordTile& tile, int64_t first_row, float* sums), kMostTileRows>
      multiply;
  // `sums` has room for the most rows, and all of it is initialized.
  void (*finish)(const WordEnd& end, Interval rows, float* sums);

  // Only for integers. The first stages kRoundedTerms floats as bytes, and gives their scale.
  float (*round)(const float* terms, std::byte* staged) = nullptr;
  int32_t (*sum)(const std::byte* staged, int64_t terms) = nullptr;
};

// For weights of that dtype: bytes, or bfloat16. Null if this CPU has no instruction for the
// latter.
const WordFormat* word_format(DType dtype);

}  // namespace opdock::simd
