// The micro-kernels behind every matrix product, convolution and recurrent layer.
//
// A micro-kernel computes one tile of y = a b in registers: a few rows (MR) by a few vectors of
// columns (NR). Rows are strided or indirect, and the terms of the sum come in runs, so the same
// code reads a matrix, a packed panel, or the windows of an image in any layout.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "simd/grid.hpp"

namespace opdock::simd {

inline constexpr int kMostTileRows = 8;
inline constexpr int kMostTileVectors = 8;
inline constexpr int kMostVectorBytes = 64;
inline constexpr int64_t kOutside = INT64_MIN;  // the offset of what lies in the padding

// Where each of some rows starts. Like all offsets here, these count elements.
struct Spacing {
  const int64_t* list = nullptr;
  int64_t step = 0;  // these two count only without a list
  int64_t start = 0;

  int64_t operator[](int64_t row) const { return list != nullptr ? list[row] : start + row * step; }
};

// Terms of a sum that lie a fixed step apart, from these offsets in a row and in a column.
struct Run {
  int64_t a;
  int64_t b;
  int64_t count;
};
inline constexpr Run kEndlessRun{0, 0, INT64_MAX};

// The first `count` terms of some runs, repeated over the lines of a window.
struct Terms {
  const Run* runs = &kEndlessRun;
  int64_t count = 0;
  int64_t a_step = 1;
  int64_t b_step = 0;
  int64_t lines = 1;
  int64_t a_line = 0;
  int64_t b_line = 0;
  int64_t run_bits = 0;  // the counts of all listed runs, or-ed together
};

// A value for each column, or one for all.
template <class T>
struct PerColumn {
  const T* values = nullptr;
  bool is_shared = false;
};

// What happens last to a value v, before it is stored.
enum class Activation {
  kNone,
  kRaise,  // max(v, low)
  kClamp,  // that, and then min(v, high)
  kGate,   // v * clamp(v * gate_scale + gate_shift), which is hard swish
  kSlope,  // v * slope, if v is negative
};

// The part of an epilogue that runs in registers: activation(sum * scale + bias + addend). Each
// pointer may be null.
template <class T>
struct Finish {
  T scale = 1;
  PerColumn<T> bias{};
  const T* addend = nullptr;  // laid out like y, and may be y
  Activation activation = Activation::kNone;
  T low = -std::numeric_limits<T>::infinity();
  T high = std::numeric_limits<T>::infinity();
  T gate_scale = 1;
  T gate_shift = 0;
  PerColumn<T> slope{};
};

// Where a column of tiles lies in the operands, whatever their addresses.
struct Tile {
  Terms terms{};
  int64_t a = 0;
  Spacing a_rows{};
  int64_t b = 0;
  const int64_t* b_vectors = nullptr;  // only for weights that are not in panels
  int64_t y = 0;
  Spacing y_rows{};
  const int64_t* y_vectors = nullptr;  // null if they are adjacent
  int64_t first_column = 0;            // in a PerColumn
  int64_t columns = 0;                 // of which the last vector may hold fewer than its lanes
  bool pads = false;                   // then its other lanes become zero, or else are left alone
};

// Often enough for four tiles to fetch the next panel between them.
constexpr int64_t terms_per_prefetch(int64_t lanes) { return lanes >= 16 ? 1 : 4; }

// The kernels for panels fetch from `next`, which moves on by `step` bytes with each term.
struct Prefetch {
  const std::byte* next = nullptr;
  int64_t step = 0;
};

template <class T>
struct TileData {
  const T* a;
  const T* b;
  T* y;
  Finish<T> finish{};
  Prefetch* prefetch = nullptr;
};

// The sizes in which one family of micro-kernels comes.
struct TileShapes {
  int lanes;
  int usual_vectors;
  std::array<int, kMostTileVectors + 1> most_rows;  // by the number of vectors; 0 if there is none

  int64_t vectors_of(int64_t columns) const {
    return (columns + lanes - 1) >> std::countr_zero(static_cast<unsigned>(lanes));
  }
  // How many vectors to take at once, when there are so many rows in all.
  int vectors_for(int64_t rows) const {
    int vectors = kMostTileVectors;
    while (vectors > usual_vectors && most_rows[vectors] < rows) --vectors;
    return vectors;
  }
};

template <class T>
struct MicroKernels : TileShapes {
  // The rows are one or more tiles of the kernel's height.
  using Kernel = void (*)(const Tile& tile, const TileData<T>& data, Interval rows);

  Kernel of(int64_t rows, int64_t vectors) const { return kernels[rows - 1][vectors - 1]; }

  std::array<std::array<Kernel, kMostTileVectors>, kMostTileRows> kernels;
};

// Lanes of a row of sums that lie side by side in y. They are at most one vector.
struct Segment {
  int64_t lane;
  int64_t count;
  int64_t y;
  int64_t column;  // of the first lane, in a PerColumn
};

// Sums in a buffer, for a result that is not whole vectors side by side.
struct Spill {
  int64_t width;       // of a row of sums
  int64_t first_lane;  // what the segments call the start of a row
  Spacing y_rows;
  Interval rows;
  std::span<const Segment> segments;
  // If the product was computed transposed: the place in a PerColumn of row 0.
  int64_t first_transposed = -1;
};

// For weights that are read where they lie. These kernels store bare sums, or add them to y if
// there is an addend.
template <class T>
struct InPlaceKernels {
  MicroKernels<T> outer;  // an element of each row times a vector of each column
  MicroKernels<T> dot;    // columns of one lane, with vectors along the sum where its steps are 1
  void (*finish)(const Spill& spill, const T* sums, T* y, const Finish<T>& finish);
};

// Copies one vector of channels from each of some rows: zeros from kOutside, and otherwise
// x * scale + shift, rectified if that is asked for.
struct Staging {
  const float* x = nullptr;
  std::span<const int64_t> rows;
  int64_t channels = 0;  // that are left from here on
  float* copy = nullptr;
  int64_t pitch = 0;
  const float* scale = nullptr;
  const float* shift = nullptr;
  bool rectifies = false;
};

// All that the GEMM drivers know of an instruction set.
struct GemmTarget {
  // Weights in panels: for one term after another, some vectors of columns side by side.
  MicroKernels<float> panels;
  // The same where each column has a channel of its own in `a`.
  MicroKernels<float> depthwise;
  // Both again with at most 8 lanes, for layers that have too few filters to fill more.
  MicroKernels<float> narrow_panels;
  MicroKernels<float> narrow_depthwise;
  InPlaceKernels<float> floats;
  InPlaceKernels<double> doubles;
  void (*stage)(const Staging& staging);

  template <class T>
  const InPlaceKernels<T>& in_place() const {
    if constexpr (sizeof(T) == sizeof(float)) {
      return floats;
    } else {
      return doubles;
    }
  }
};

// For the best instruction set that this CPU has.
const GemmTarget& gemm_target();

}  // namespace opdock::simd
