// The vector code of thin layers.
#pragma once

#include <cstdint>
#include <span>

namespace opdock::simd::thin {

inline constexpr int kMostRows = 6;
inline constexpr int kMostVectors = 8;

// What the lanes of a vector hold.
enum class Form {
  kFilters,    // filters, which share each element of x
  kDepthwise,  // filters, each with a channel of its own
  kChannels,   // terms of one filter's sum
};

// Those that may be absent are then null.
struct Operands {
  const float* x = nullptr;
  const float* weights = nullptr;
  float* y = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;  // laid out like y
  const float* slope = nullptr;     // of a prelu
  bool has_one_slope = false;
  bool rectifies = false;
};

// Where a run of terms starts.
struct Run {
  int64_t x;
  int64_t w;
};

// A few rows by a few vectors. Within a run, the weights are one dense stream.
struct Tile {
  using Function = void (*)(const Tile& tile, const Operands& operands);

  Function compute;
  std::span<const Run> runs;
  int64_t terms;  // of each run
  int64_t x, x_row, x_term;
  int64_t w;
  int64_t y, y_row, y_filter;
  int64_t first_filter, filters;
};

struct TileSet {
  int lanes;
  // `vectors` is a power of two, and 1 for kChannels. `rows` is at most most_rows(vectors).
  Tile::Function (*find)(Form form, int rows, int vectors);
};

// Twelve sums, and their factors, fill sixteen registers.
constexpr int most_rows(int vectors) { return vectors <= 2 ? kMostRows : 2 * kMostRows / vectors; }

TileSet tile_set();

}  // namespace opdock::simd::thin
