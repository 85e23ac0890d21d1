#include "onednn/pieces.hpp"

#include <numeric>

namespace opdock::onednn {
namespace {

// Lines of an image cannot be cut without gaps.
constexpr int64_t kLongestUncutLine = 8 * kLongestLine;

// The first spatial axis that has several indices, or else the last.
int row_axis_of(const Piece& piece) {
  const Shape& source = piece.boxes.front().shape;
  const Shape& result = piece.boxes.back().shape;
  int axis = 2;
  while (axis + 1 < std::ssize(source) && source[axis] == 1 && result[axis] == 1) ++axis;
  return axis;
}

// The piece that gives the result's rows from `begin` up to `end`. None if it reads only padding.
std::optional<Piece> rows_of(Piece piece, int axis, int64_t begin, int64_t end, bool spreads) {
  Box& source = piece.boxes.front();
  Window& window = piece.window;
  const int i = axis - 2;
  const int64_t stride = window.stride[i];
  const int64_t reach = (window.taps[i] - 1) * (window.dilation[i] + 1) + 1;
  const int64_t before = window.before[i];
  const int64_t first =
      spreads ? ceil_div(begin + before - reach + 1, stride) : begin * stride - before;
  const int64_t past =
      spreads ? (end - 1 + before) / stride + 1 : (end - 1) * stride - before + reach;
  const int64_t from = std::max<int64_t>(first, 0);
  const int64_t to = std::min(past, source.shape[axis]);
  if (to <= from) return std::nullopt;
  window.before[i] = spreads ? begin + before - from * stride : from - first;
  window.after[i] = spreads ? (to - 1) * stride + reach - before - end : past - to;
  source.origin[axis] = from;
  source.shape[axis] = to - from;
  piece.boxes.back().origin[axis] = begin;
  piece.boxes.back().shape[axis] = end - begin;
  return piece;
}

// Empty if that cannot be done.
Pieces cut_rows(const Pieces& images, int axis, int64_t parts, bool spreads) {
  const int64_t rows = images[0].boxes.back().shape[axis];
  // Pieces that start at the same phase of a stride are alike.
  const int64_t step = spreads ? images[0].window.stride[axis - 2] : 1;
  const int64_t size = ceil_div(ceil_div(rows, parts), step) * step;
  Pieces pieces;
  for (const Piece& image : images) {
    for (int64_t begin = 0; begin < rows; begin += size) {
      std::optional<Piece> piece =
          rows_of(image, axis, begin, std::min(begin + size, rows), spreads);
      if (!piece) return {};
      pieces.push_back(std::move(*piece));
    }
  }
  return pieces;
}

}  // namespace

bool Piece::is_like(const Piece& other) const {
  return window.before == other.window.before && window.after == other.window.after &&
         std::ranges::equal(boxes, other.boxes, {}, &Box::shape, &Box::shape);
}

Piece whole_piece(std::span<const Desc> operands, const Window& window) {
  Piece piece{.boxes = {}, .window = window};
  for (const Desc& operand : operands)
    piece.boxes.push_back({Shape(operand.rank()), dims_of(operand)});
  return piece;
}

Desc part_of(const DescView& operand, const Box& box) {
  if (std::ranges::equal(operand.shape(), box.shape)) return Desc(operand);
  return {operand.dtype(), box.shape, Shape(operand.strides().begin(), operand.strides().end()),
          operand.tiles(), operand.device()};
}

Pieces cut(const Pieces& pieces, std::span<const CutAxis> axes, int64_t parts) {
  Pieces smaller;
  for (const Piece& piece : pieces) {
    const int64_t steps = ceil_div(piece.boxes[axes[0].box].shape[axes[0].axis], axes[0].step);
    const int64_t count = std::min(parts, steps);
    for (int64_t part = 0; part < count; ++part) {
      Piece& own = smaller.emplace_back(piece);
      for (const auto& [index, axis, step] : axes) {
        Box& box = own.boxes[index];
        const int64_t begin = steps * part / count * step;
        box.shape[axis] = std::min(steps * (part + 1) / count * step, box.shape[axis]) - begin;
        box.origin[axis] += begin;
      }
    }
  }
  return smaller;
}

std::vector<Pieces> ways_to_cut(const Piece& whole, bool has_channels_last, const WindowCuts& cuts,
                                int threads) {
  const Shape& result = whole.boxes.back().shape;
  const int64_t images = result[0];
  const int64_t positions = element_count(Ints(result).subspan(2));
  const std::array<CutAxis, 2> batch{{{0, 0}, {whole.boxes.size() - 1, 0}}};
  const bool cuts_rows = has_channels_last && cuts.rows != WindowCuts::Rows::kNever;
  const int axis = row_axis_of(whole);
  const bool is_line = axis + 1 == std::ssize(result);
  if (cuts_rows && !is_line && result.back() > kLongestUncutLine) return {};

  int64_t most_rows = std::max<int64_t>(cuts.most_positions / (positions / result[axis]), 1);
  if (cuts_rows && is_line) {
    // All the padding falls in the first piece and the last, so that the others are alike.
    const int64_t padding = std::max(whole.window.before.back(), whole.window.after.back());
    most_rows = std::min(most_rows, std::max(kLongestLine, 4 * padding));
  }
  const int64_t least_parts = ceil_div(result[axis], most_rows);
  const int64_t for_threads = images >= 4 * threads ? 1 : threads / std::gcd(images, threads);

  std::vector<Pieces> ways;
  if (cuts_rows && std::max(least_parts, for_threads) > 1) {
    const int64_t parts = ceil_div(least_parts, for_threads) * for_threads;
    ways.push_back(cut_rows(cut({whole}, batch, images), axis, parts,
                            cuts.rows == WindowCuts::Rows::kOfSpreads));
  } else if (!has_channels_last && !cuts.channels.empty() && for_threads > 1) {
    ways.push_back(cut(cut({whole}, batch, images), cuts.channels, for_threads));
  }
  if (positions <= cuts.most_positions && (least_parts == 1 || result[axis] <= kLongestUncutLine)) {
    const int64_t parts = ceil_div(images, cuts.most_positions / positions);
    ways.push_back(cut({whole}, batch, ceil_div(parts, threads) * threads));
  }
  std::erase_if(ways, [](const Pieces& pieces) { return pieces.empty(); });
  return ways;
}

}  // namespace opdock::onednn
