#include "simd/loops/reduction.hpp"

#include <bit>

namespace opdock::simd {
namespace {

// What a rectangle of totals, or one slab, should read at a time: enough to hide the walking.
constexpr int64_t kBlockElements = 8192;
// Fewer reduced elements than this do not pay for a sum across a vector's lanes.
constexpr int64_t kShortFold = 6;
constexpr int64_t kPrefetchBytes = 8192;
constexpr int64_t kFewestSlabs = 64;
constexpr int64_t kMostRuns = 64;  // of the longest uncompensated length, in a slab of one row

// How far a loop moves the input; one that does not move it counts as the farthest.
uint64_t distance(const Loop& loop) { return std::abs(loop.strides[1]) - 1; }

int64_t fit(int64_t budget, int64_t each, int64_t most) {
  return std::clamp<int64_t>(budget / std::max<int64_t>(each, 1), 1, most);
}

}  // namespace

Reduction::Reduction(DescView input, Ints axes, const Options& options)
    : input_size_(size_of(input.dtype())),
      working_size_(size_of(options.dtype)),
      widen_({input.dtype()}) {
  // The two 64-bit integers have the same bits.
  if (input_size_ != working_size_) widen_.convert(0, options.dtype);
  const auto cover_axes = [&](Ints chosen, const View& other) {
    Shape shape;
    for (const int64_t axis : chosen) shape.push_back(input.extent(axis));
    return cover(shape, std::array{other.select(chosen), View::whole(input).select(chosen)}, 1);
  };
  Shape kept_axes;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) kept_axes.push_back(axis);
  }
  for (const int64_t axis : axes) reduced_count_ *= input.extent(axis);
  const std::vector<Nest> reduced = cover_axes(axes, options.reduced);
  for (const Nest& kept : cover_axes(kept_axes, options.kept)) {
    Region& region = regions_.emplace_back(plan_region(kept, reduced, options));
    for (const Nest& nest : reduced) region.passes.push_back(plan_pass(region, nest, options));
  }
}

bool Reduction::Region::has_lone_slabs() const {
  if (passes.size() != 1 || passes[0].staged || passes[0].walk.rectangle_count() != 1) return false;
  return across || passes[0].walk.first_rectangle().columns <= kMaxPlainDepth;
}

int64_t Reduction::rectangle_count() const {
  int64_t count = 0;
  for (const Region& region : regions_) count += region.walk.rectangle_count();
  return count;
}

// Vectors lie along whichever loop is innermost in memory, kept or reduced.
Reduction::Region Reduction::plan_region(const Nest& kept, const std::vector<Nest>& reduced,
                                         const Options& options) const {
  const Loop inner = reduced.empty() ? Loop{} : reduced[0].loop(0);
  // Staging goes row by row, so it needs longer ones.
  const int64_t shortest = widen_.step_count() > 0 ? 4 * kMaxLanes : kShortFold;
  const bool short_fold = reduced_count_ < shortest && kept.loop(0).count >= kMaxLanes;
  if (!short_fold && (kept.loops.empty() || distance(inner) < distance(kept.loop(0)))) {
    // Where the totals lie inside a reduced loop, a rectangle takes all that share its stretch.
    const bool inside = !reduced.empty() && reduced[0].loops.size() > 1 &&
                        distance(kept.loop(0)) < distance(reduced[0].loop(1));
    const int64_t each = inside && !options.rewrites ? inner.count : reduced_count_;
    const int64_t rows = std::bit_floor<uint64_t>(fit(kBlockElements, each, kBufferElements));
    return {Walk(kept, {1, 1, rows}), true, 0};
  }

  const bool contiguous = kept.loop(0).strides[1] == input_size_;
  int64_t widest = contiguous && widen_.step_count() == 0 ? kBufferElements : 4 * kMaxLanes;
  if (options.rewrites) {
    widest = std::min(widest, 4 * kMaxLanes * fit(kBufferElements, reduced_count_, kMaxLanes));
  }
  const int64_t columns = std::min(kept.loop(0).count, widest);
  const int64_t pitch = ceil_div(columns, kMaxLanes) * kMaxLanes;
  const bool inside = distance(kept.loop(1)) < distance(inner) && !options.rewrites;
  const int64_t rows =
      fit(kBlockElements, columns * (inside ? 1 : reduced_count_), kBufferElements / pitch);
  return {Walk(kept, {1, rows, columns}), false, pitch};
}

Reduction::Pass Reduction::plan_pass(const Region& region, const Nest& reduced,
                                     const Options& options) const {
  const Walk& kept = region.walk;
  const auto strides = [&](int operand) -> Slab::Strides {
    const int64_t inner = reduced.loop(0).strides[operand];
    if (!region.across) return {kept.row_strides()[operand], inner, kept.column_strides()[operand]};
    return {kept.column_strides()[operand], reduced.loop(1).strides[operand], inner};
  };
  const Slab::Strides input = strides(1);
  const Slab::Strides output = strides(0);
  int64_t columns = region.across ? std::min(reduced.loop(0).count, options.max_across)
                                  : kept.first_rectangle().columns;
  const auto is_strided = [&](Slab::Strides of) { return columns > 1 && of.column != input_size_; };
  const bool staged =
      widen_.step_count() > 0 || is_strided(input) || (options.rewrites && is_strided(output));

  const int64_t rows = region.across ? kept.first_rectangle().columns : kept.first_rectangle().rows;
  // A long row is cut less finely if it can be, since the loads stall between slabs.
  const bool long_row = region.across && !staged && rows == 1 &&
                        reduced.loop(0).count >= kFewestSlabs * options.max_across;
  if (long_row) columns *= fit(reduced.loop(0).count, kFewestSlabs * columns, kMostRuns);
  int64_t depth = (staged ? kBufferElements : 2 * kBlockElements) / columns;
  // One row is read as streams, which are better long, so far as that leaves slabs to share out.
  if (!staged && rows == 1) {
    depth = std::max(depth, fit(reduced.loop(0).count, kFewestSlabs, kMaxDepthDown));
  }
  const RectangleSize rectangle_size =
      region.across ? RectangleSize{1, fit(options.max_across, columns, kMaxPlainDepth), columns}
                    : RectangleSize{1, 1, depth};
  Pass pass{Walk(reduced, rectangle_size), input, output, staged};
  const Rectangle& rectangle = pass.walk.first_rectangle();
  const int64_t steps = region.across ? rectangle.rows : rectangle.columns;
  const int64_t span = (rows - 1) * input.row + (steps - 1) * input.depth +
                       (columns - 1) * input.column + input_size_;
  // The hardware's prefetcher follows long streams, and ours would only disturb it.
  const bool streams = region.across ? columns >= options.max_across
                                     : steps > kMaxPlainDepth && span > kPrefetchBytes * rows;
  const bool dense = span == rows * steps * columns * input_size_;
  if (dense && (staged || !streams)) pass.ahead = kPrefetchBytes;
  if (staged) {
    // The buffer's rows are as far apart as in the widest slab.
    const Steps buffer{columns * input_size_, input_size_};
    pass.pitch = columns;
    pass.load = RectangleCopy({input_size_, buffer, {input.depth, input.column}, 0, pass.ahead});
    pass.store = RectangleCopy({input_size_, {output.depth, output.column}, buffer});
  }
  return pass;
}

Slab Reduction::stage(const Pass& pass, Slab slab, int64_t row, std::byte* scratch) const {
  const int64_t count = (slab.depth - 1) * pass.pitch + slab.columns;
  const std::byte* from = slab.data + row * pass.input.row;

  if (widen_.step_count() == 0) {
    pass.load(scratch, from, slab.depth, slab.columns);
  } else {
    Source source{from, Source::kWhole};
    const bool dense = pass.input.column == input_size_ &&
                       (slab.depth == 1 || pass.input.depth == pass.pitch * input_size_);
    if (!dense) {
      source.data = scratch + kBufferBytes;
      pass.load(scratch + kBufferBytes, from, slab.depth, slab.columns);
    }
    widen_.run(scratch, &source, count, scratch + 2 * kBufferBytes);
  }
  slab.data = scratch;
  slab.rows = 1;
  slab.ahead = 0;
  slab.strides = {0, pass.pitch * working_size_, working_size_};
  return slab;
}

}  // namespace opdock::simd
