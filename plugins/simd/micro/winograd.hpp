// The inner loops of layers. A block is one vector of channels, and a column two vectors of
// filters.
#pragma once

#include <array>
#include <cstdint>

namespace opdock::simd::layers {

inline constexpr int kMostTileRows = 12;
inline constexpr int kMostLanes = 16;
inline constexpr int64_t kOutside = INT64_MIN;  // the offset of what lies in the padding

// Winograd's F(4x4, 3x3) takes a patch of 6x6 inputs to 4x4 outputs. Of the points 0, ±a, ±b and
// infinity, these lose the least precision.
inline constexpr int kPatch = 6;
inline constexpr int kPatchOutputs = 4;
inline constexpr int kPatchPoints = kPatch * kPatch;
inline constexpr float kPointA = 0.625F;
inline constexpr float kPointB = 1.5F;
// A point of the weights is the taps' polynomial there, over what the other points' factors come
// to.
inline constexpr int kPatchTaps = 3;
inline constexpr float kAtZero = kPointA * kPointA * kPointB * kPointB;
inline constexpr float kAtA = 2 * kPointA * kPointA * (kPointA * kPointA - kPointB * kPointB);
inline constexpr float kAtB = 2 * kPointB * kPointB * (kPointB * kPointB - kPointA * kPointA);

// A few rows times one column, in registers.
struct TileProduct {
  const float* rows;     // [block][row][lane]
  const float* weights;  // [block][lane][filter]
  int64_t blocks;
  float* sums;     // [row][filter]
  bool continues;  // the sums are begun
  // With each block, the weights at `ahead` are prefetched, and it moves on.
  const float* ahead;
  int64_t ahead_step;
  // Only for `multiply_ahead`: every few terms, `far` is prefetched at the next of these offsets.
  const float* far = nullptr;
  const int64_t* far_offsets = nullptr;
};
inline constexpr int64_t kMostAheadLines = 3;
inline constexpr int kTermsPerPrefetch = 4;  // every vector has a multiple of that

// The same for a weight's gradient, whose terms are positions. A strip is as many rows as fill
// whole tiles and whole blocks with every instruction set.
inline constexpr int kStripBlocks = 3;
struct StripProduct {
  const float* strip;   // [position][row]
  const float* column;  // [position][filter]
  int64_t positions;
  int64_t rows;
  float* sums;  // [row][filter], for whole tiles
  bool continues;
};

// Where a row of a panel lies: its first block, and the distance to each next.
struct Seat {
  int64_t start;
  int64_t pitch;
};

// Copies one block of each of a panel's rows.
struct Staging {
  const int64_t* sources;
  const Seat* seats;
  int64_t rows;
  float* panel;
  int64_t block = 0;
  const float* x = nullptr;
  const float* x_ahead = nullptr;  // where a later call will read
  // If not null, x becomes relu(x * scale + shift). They have `channels` entries left.
  const float* scale = nullptr;
  const float* shift = nullptr;
  int64_t channels = 0;
};

// Where the sums of one column go, and what happens to them on the way.
struct Epilogue {
  struct Half {
    float* y;  // null if the output has no such lanes
    const float* residual;
    const float* bias;
    int64_t filters;  // that are left; the lanes past them become zero
  };
  std::array<Half, 2> halves;
  bool rectifies;
};

// The offsets of a patch's lines and columns, which add up. Some may be kOutside.
struct PatchPlace {
  std::array<int64_t, kPatch> lines;
  std::array<int64_t, kPatch> columns;
  bool is_whole;
};

// A patch's outputs for one column, as the plain sums of their taps.
struct DirectPatch {
  const float* x;
  const int64_t* x_blocks;
  int64_t blocks;
  const float* taps;  // [tap][channel][filter]
  const PatchPlace* inputs;
  const PatchPlace* outputs;
};

struct Routines {
  int lanes;
  int tile_rows;
  std::array<void (*)(const TileProduct& product), kMostTileRows> multiply;  // from one row on
  std::array<void (*)(const TileProduct& product), kMostTileRows> multiply_ahead;
  void (*multiply_strip)(const StripProduct& product);
  void (*stage)(const Staging& staging);
  void (*finish)(const Epilogue& epilogue, const float* sums, const int64_t* targets, int64_t rows);
  // The 36 points of a patch are `pitch` apart.
  void (*transform_patch)(const float* x, const PatchPlace& place, float* points, int64_t pitch);
  // False, with nothing stored, if an output would not be finite or is close to that.
  bool (*finish_patch)(const Epilogue& epilogue, const float* sums, int64_t pitch,
                       const PatchPlace& place);
  void (*convolve_patch)(const Epilogue& epilogue, const DirectPatch& patch);
  // From nine taps of `count` weights each, one after another, to the six points of one line.
  void (*transform_taps)(const float* taps, int64_t count, int line, float* points, int64_t pitch);

  int column_width() const { return 2 * lanes; }
};

// For the best instruction set that this CPU has.
const Routines& routines();

}  // namespace opdock::simd::layers
