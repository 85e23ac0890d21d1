// Cutting a call into pieces, each of which is a primitive for one thread.
//
// A primitive for several threads hangs, or sums only a part, when OpenMP gives it fewer than it
// was made for. One for a single thread is right anywhere, and runs on whichever pool the runtime
// has. Pieces also bound what a primitive holds, which otherwise grows with the length of a signal.
#pragma once

#include "onednn/memory.hpp"

namespace opdock::onednn {

// A range of indices along each axis of an operand.
struct Box {
  Shape origin;
  Shape shape;
};

struct Piece {
  std::vector<Box> boxes;  // the source's comes first, and the result's last
  Window window{};         // with the piece's own padding

  // Whether one primitive serves both.
  bool is_like(const Piece& other) const;
};
using Pieces = std::vector<Piece>;

Piece whole_piece(std::span<const Desc> operands, const Window& window = {});

// That box of the operand, with the operand's strides.
Desc part_of(const DescView& operand, const Box& box);

// An axis that a cut goes through, at multiples of `step`. All those of one cut go in step.
struct CutAxis {
  size_t box;
  int axis;
  int64_t step = 1;
};

// Cuts each piece into that many, or as near as the steps allow.
Pieces cut(const Pieces& pieces, std::span<const CutAxis> axes, int64_t parts);

// What may be cut in a call that slides a window between the first box and the last.
struct WindowCuts {
  enum class Rows { kNever, kOfWindows, kOfSpreads };  // the last is for conv_transpose
  Rows rows = Rows::kOfWindows;
  std::vector<CutAxis> channels{};
  int64_t most_positions = INT64_MAX;  // of the last box, in one piece
};

// The ways to share such a call among threads, the best first. Rows are cut only with channels
// last, and channels only otherwise, since any other piece would have gaps.
std::vector<Pieces> ways_to_cut(const Piece& whole, bool has_channels_last, const WindowCuts& cuts,
                                int threads);

// A primitive holds about 1 KiB for each position of a line, so longer lines are cut.
inline constexpr int64_t kLongestLine = 1024;

}  // namespace opdock::onednn
