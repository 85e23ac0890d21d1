#include "simd/engine/copy.hpp"

namespace opdock::simd {
namespace {

constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kShortestStreamedRow = 1024;

}  // namespace

Copy::Copy(Ints shape, const View& to, const View& from, bool streaming) {
  const std::array views{to, from};
  for (const Nest& nest : cover(shape, views)) {
    add(nest, size_of(to.desc.dtype()), false, streaming);
  }
}

void Copy::zero_padding(DescView target) {
  for (const Nest& nest : cover_padding(target)) add(nest, size_of(target.dtype()), true, false);
}

void Copy::add(const Nest& nest, int64_t size, bool zeroes, bool streaming) {
  Walk walk(nest, choose_tiling(nest, std::array{size, size}, kTileBytes / size));
  const auto steps = [&](int operand) {
    return Steps{walk.row_strides()[operand], walk.column_strides()[operand]};
  };
  const TileCopy copy({size, steps(0), steps(1)},
                      streaming && walk.first_tile().columns * size >= kShortestStreamedRow);
  footprint_ += walk.footprint(0, size) + walk.footprint(1, size);
  sweeps_.push_back({std::move(walk), copy, zeroes});
}

void Copy::run_tiles(std::byte* to, const std::byte* from, Share share) const {
  share.for_each_band(sweeps_.size() > 1 ? footprint_ : 0, [&](Share band) {
    for (const Sweep& sweep : sweeps_) {
      sweep.walk.for_each_tile(band, [&](const Tile& tile) { sweep.run(to, from, tile); });
    }
  });
}

}  // namespace opdock::simd
