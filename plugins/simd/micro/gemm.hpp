// The micro-kernels behind matrix products and convolution.
//
// A tile multiplies a few rows by a few columns in registers. It finds the terms of the sum through
// a table of offsets, so the same code reads a matrix, a window of an image or packed weights.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace opdock::simd::linear {

inline constexpr int kMaxTileRows = 8;
inline constexpr int kMaxTileColumns = 8;
inline constexpr int kMaxVectorBytes = 64;

// Where one term of a sum lies, from the start of a row and from that of a column.
struct Term {
  int64_t row = 0;
  int64_t column = 0;
};

// The terms of a sum: those of one line of taps, repeated over lines and planes.
struct Terms {
  std::span<const Term> line;
  int64_t lines = 1;
  Term line_step{};
  int64_t planes = 1;
  Term plane_step{};
  // For dot products: of every `period` terms, the first `adjacent` can be read as whole vectors.
  int64_t period = 0;
  int64_t adjacent = 0;
  // For outer products: these terms continue sums that are already begun.
  bool continues = false;
};

// Lanes of a row of sums that lie side by side in the output.
struct Run {
  int64_t lane;
  int64_t count;  // at most one vector
  int64_t target;
  int64_t filter;  // of the first lane, where lanes are filters
};

// Finished sums, and where they go.
template <class T>
struct Results {
  const T* sums;
  int64_t width;       // of a row of sums
  int64_t first_lane;  // what the runs call the start of a row
  std::span<T* const> rows;
  std::span<const Run> runs;
  const T* lane_bias = nullptr;  // indexed by a run's filter
  const T* row_bias = nullptr;
};

// What follows the bias in a fused call.
template <class T>
struct Finish {
  const T* y;
  const T* residual;  // laid out like `y`; may be null
  bool rectifies;
};

// A family of tiles, in which a column is `lanes` adjacent elements.
struct TileShapes {
  int lanes;
  int usual_columns;
  std::array<int, kMaxTileColumns + 1> max_rows;  // by the number of columns

  // How many columns to take at once, when there are so many rows in all.
  int columns_for(int64_t rows) const {
    int columns = kMaxTileColumns;
    while (columns > usual_columns && max_rows[columns] < rows) --columns;
    return columns;
  }
};

template <class T>
struct Tiles {
  // Writes the sums row after row.
  using Multiply = void (*)(const Terms& terms, const T* const* rows, const T* const* columns,
                            T* sums);

  TileShapes shapes;
  std::array<std::array<Multiply, kMaxTileColumns>, kMaxTileRows> multiply;  // from 1 by 1
  void (*store)(const Results<T>& results, const Finish<T>& finish);
};

enum class TileKind {
  kOuter,  // a scalar of each row times a vector of each column
  kDot,    // columns of one lane, with vectors along the sum where its terms are adjacent
};

// For the best instruction set that this CPU has.
template <class T>
const Tiles<T>& tiles_of(TileKind kind);

}  // namespace opdock::simd::linear
