// Every tile of a thin layer, in the order in which they run.
#pragma once

#include "simd/gemm/product.hpp"
#include "simd/thin/tiles.hpp"

namespace opdock::simd::thin {

// The tiles that suit a layer. Its weights are packed by tap and then by channel, in blocks of
// `width` filters.
struct Cut {
  // Null if there are none. `rows` is how many positions in a line have the same taps.
  static std::optional<Cut> of(int64_t rows, int64_t groups, int64_t channels, int64_t filters);

  Form form;
  int vectors;
  int width;
};

class Script {
 public:
  // Neither x nor y is blocked, and x has adjacent channels unless the form is kFilters.
  Script(const linear::Product& product, const Cut& cut);
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;

  double cost_ns(const od_machine& machine) const;
  void run(const Operands& operands) const {
    for (const Tile& tile : tiles_) tile.compute(tile, operands);
  }

 private:
  // The tile of a region's first position and first filter.
  Tile start_of(const linear::Product& product, const linear::Region& region,
                std::vector<Run>& runs) const;
  void add_lines(Tile tile, const linear::Grid& positions);

  Cut cut_;
  TileSet set_ = tile_set();
  std::vector<std::vector<Run>> runs_;  // of each region
  std::vector<Tile> tiles_;
  double cycles_ = 0;
  double weight_bytes_;
};

}  // namespace opdock::simd::thin
