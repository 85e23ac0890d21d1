#include "simd/loops/copy.hpp"

namespace opdock::simd {
namespace {

constexpr int64_t kRectangleBytes = 16 << 10;
constexpr int64_t kShortestStream = 4 * kCacheLine;
constexpr int64_t kPage = 4 << 10;

// A nest, as the neighbouring elements of the target that it writes in each step of other loops.
struct Lanes {
  Lanes(const Nest& nest, int64_t size)
      : base(nest.base), run{1, {{size, size}}}, loops(nest.loops) {
    if (nest.loop(0).strides[0] != size) return;
    run = nest.loops[0];
    loops = loops.subspan(1);
  }

  int64_t bytes() const { return run.count * run.strides[0]; }

  OperandOffsets base;
  Loop run;
  std::span<const Loop> loops;
};

// A block of the target may be filled from two others, where a cut is out of step with them, and
// may end in padding. This joins the nests of those pieces into the first, which then writes whole
// blocks. `second` or `padding` may be null.
bool join(Nest& first, const Nest* second, const Nest* padding, RectangleCopy::Geometry& geometry) {
  const int64_t size = geometry.size;
  const Lanes early(first, size);
  if (early.loops.empty()) return false;
  const OperandOffsets row = early.loops[0].strides;
  RectangleCopy::Geometry joined{size, {row[0], size}, {row[1], early.run.strides[1]}};
  int64_t filled = early.bytes();
  if (second != nullptr) {
    const Lanes late(*second, size);
    if (late.base[0] != early.base[0] + filled || late.run.strides != early.run.strides ||
        !std::ranges::equal(late.loops, early.loops)) {
      return false;
    }
    joined.splice = filled;
    joined.splice_shift = late.base[1] - early.base[1] - filled;
    filled += late.bytes();
  }
  if (padding != nullptr) {
    const Lanes zeros(*padding, size);
    const auto in_target = [](const Loop& loop) { return std::pair(loop.count, loop.strides[0]); };
    if (zeros.base[0] != early.base[0] + filled ||
        !std::ranges::equal(zeros.loops, early.loops, {}, in_target, in_target)) {
      return false;
    }
    joined.padding = zeros.bytes();
  }
  if (filled + joined.padding != row[0] || !RectangleCopy::can_join(joined)) return false;
  geometry = joined;
  if (early.run.count > 1) first.loops.erase(first.loops.begin());
  first.loops.insert(first.loops.begin(), {row[0] / size, early.run.strides});
  return true;
}

}  // namespace

Copy::Copy(Ints shape, const View& to, const View& from, Options options) {
  const int64_t size = size_of(to.desc.dtype());
  std::vector<Nest> nests = cover(shape, std::array{to, from});
  std::vector<Nest> padding = options.zeroes_padding ? cover_padding(to.desc) : std::vector<Nest>();
  for (size_t i = 0; i < nests.size(); ++i) {
    Nest& nest = nests[i];
    RectangleCopy::Geometry geometry{size, {}, {}};
    const Nest* next = i + 1 < nests.size() ? &nests[i + 1] : nullptr;
    if (next != nullptr && join(nest, next, nullptr, geometry)) {
      ++i;
    } else if (padding.size() == 1 && join(nest, next, padding.data(), geometry)) {
      ++i;
      padding.clear();
    }
    add(nest, geometry, false, options.streaming);
  }
  for (const Nest& nest : padding) add(nest, {size, {}, {}}, true, false);
}

void Copy::zero_padding(DescView target) {
  for (const Nest& nest : cover_padding(target)) {
    add(nest, {size_of(target.dtype()), {}, {}}, true, false);
  }
}

void Copy::add(const Nest& nest, RectangleCopy::Geometry geometry, bool zeroes, bool streaming) {
  const int64_t size = geometry.size;
  RectangleSize rectangle_size =
      choose_tiling(nest, std::array{size, size}, kRectangleBytes / size);
  if (geometry.splice != 0 || geometry.padding != 0) rectangle_size.row_loop = 1;
  // A transpose that reads many streams needs a few lines of each, even if that outgrows the
  // rectangle.
  const OperandOffsets row = nest.loop(rectangle_size.row_loop).strides;
  if (row[1] == size && nest.loop(0).strides[1] > row[0]) {
    rectangle_size.rows = std::max(rectangle_size.rows, kShortestStream / size);
  }
  Walk walk(nest, rectangle_size);
  geometry.to = {walk.row_strides()[0], walk.column_strides()[0]};
  geometry.from = {walk.row_strides()[1], walk.column_strides()[1]};
  // What is in the last cache comes sooner without our prefetches, unless it is scattered.
  if (streaming) {
    geometry.next_to = walk.next_rectangle()[0];
    geometry.next_from = walk.next_rectangle()[1];
  }
  geometry.prefetch_rows = streaming || std::max(geometry.to.row, geometry.from.row) > kPage;
  const Rectangle& rectangle = walk.first_rectangle();
  const int64_t run = rectangle.columns * size * (geometry.splice != 0 ? rectangle.rows : 1);
  const bool whole_lines = (run | geometry.to.row | nest.base[0]) % kCacheLine == 0;
  footprint_ += walk.footprint(0, size) + walk.footprint(1, size);
  sweeps_.push_back(
      {std::move(walk),
       RectangleCopy(geometry, streaming && (whole_lines || run >= kShortestStreamedRow)), zeroes});
}

void Copy::run_rectangles(std::byte* to, const std::byte* from, Share share) const {
  share.for_each_band(sweeps_.size() > 1 ? footprint_ : 0, [&](Share band) {
    for (const Sweep& sweep : sweeps_) {
      sweep.walk.for_each_rectangle(
          band, [&](const Rectangle& rectangle) { sweep.run(to, from, rectangle); });
    }
  });
}

}  // namespace opdock::simd
