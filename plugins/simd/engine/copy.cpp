#include "simd/engine/copy.hpp"

namespace opdock::simd {
namespace {

constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kPage = 4 << 10;

// The run that a nest copies in each step of its other loops, even if that is one element.
std::pair<int64_t, std::span<const Loop>> split_run(const Nest& nest, int64_t size) {
  if (nest.loop(0).strides != Offsets{{size, size}}) return {1, nest.loops};
  return {nest.loops[0].count, std::span(nest.loops).subspan(1)};
}

// A cut that is out of step with the blocks fills each from two others. This joins such a pair of
// nests into the first, which then writes whole blocks.
bool splice(Nest& first, const Nest& second, TileCopy::Geometry& geometry) {
  const int64_t size = geometry.size;
  const auto [early, loops] = split_run(first, size);
  const auto [late, other_loops] = split_run(second, size);
  const int64_t row = (early + late) * size;
  if (loops.empty() || loops[0].strides != Offsets{{row, row}} ||
      second.base[0] != first.base[0] + early * size || !std::ranges::equal(loops, other_loops) ||
      !TileCopy::can_splice(row, early * size)) {
    return false;
  }
  geometry.splice = early * size;
  geometry.splice_shift = second.base[1] - first.base[1] - geometry.splice;
  if (early > 1) first.loops.erase(first.loops.begin());
  first.loops.insert(first.loops.begin(), {early + late, {{size, size}}});
  return true;
}

}  // namespace

Copy::Copy(Ints shape, const View& to, const View& from, bool streaming) {
  std::vector<Nest> nests = cover(shape, std::array{to, from});
  for (size_t i = 0; i < nests.size(); ++i) {
    Nest& nest = nests[i];
    TileCopy::Geometry geometry{size_of(to.desc.dtype()), {}, {}};
    if (i + 1 < nests.size() && splice(nest, nests[i + 1], geometry)) ++i;
    add(nest, geometry, false, streaming);
  }
}

void Copy::zero_padding(DescView target) {
  for (const Nest& nest : cover_padding(target)) {
    add(nest, {size_of(target.dtype()), {}, {}}, true, false);
  }
}

void Copy::add(const Nest& nest, TileCopy::Geometry geometry, bool zeroes, bool streaming) {
  const int64_t size = geometry.size;
  Tiling tiling = choose_tiling(nest, std::array{size, size}, kTileBytes / size);
  if (geometry.splice != 0) tiling.row_loop = 1;
  Walk walk(nest, tiling);
  geometry.to = {walk.row_strides()[0], walk.column_strides()[0]};
  geometry.from = {walk.row_strides()[1], walk.column_strides()[1]};
  // What is in the last cache comes sooner without our prefetches, unless it is scattered.
  if (streaming) {
    geometry.next_to = walk.next_tile()[0];
    geometry.next_from = walk.next_tile()[1];
  }
  geometry.prefetch_rows = streaming || std::max(geometry.to.row, geometry.from.row) > kPage;
  const Tile& tile = walk.first_tile();
  const int64_t run = tile.columns * size * (geometry.splice != 0 ? tile.rows : 1);
  const bool whole_lines = (run | geometry.to.row | nest.base[0]) % kCacheLine == 0;
  footprint_ += walk.footprint(0, size) + walk.footprint(1, size);
  sweeps_.push_back({std::move(walk),
                     TileCopy(geometry, streaming && (whole_lines || run >= kShortestStreamedRow)),
                     zeroes});
}

void Copy::run_tiles(std::byte* to, const std::byte* from, Share share) const {
  share.for_each_band(sweeps_.size() > 1 ? footprint_ : 0, [&](Share band) {
    for (const Sweep& sweep : sweeps_) {
      sweep.walk.for_each_tile(band, [&](const Tile& tile) { sweep.run(to, from, tile); });
    }
  });
}

}  // namespace opdock::simd
