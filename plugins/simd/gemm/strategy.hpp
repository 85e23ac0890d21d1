// How a product whose weights are read in place is cut for the registers, caches and threads.
#pragma once

#include "simd/gemm/product.hpp"

namespace opdock::simd {

// The most rows whose sums are held at once.
inline constexpr int64_t kBlockRows = 48;

struct Strategy {
  // Whether the tiles in which positions are rows and filters columns are dot products.
  bool dots = false;
  // For each region: whether filters are the rows instead, and adjacent positions the lanes.
  std::vector<bool> across;
  // If not 0, the taps of a block of rows are first copied to scratch, this many elements apart.
  int64_t gather_pitch = 0;
  int64_t block_rows = kBlockRows;
  int64_t block_filters = kBlockRows;   // the same, across
  int64_t longest_part = kLongestPart;  // of a sum
  bool prefetch_results = false;
  // How many columns of weights stay in the cache while all positions pass by.
  int64_t cached_columns = 1;
  // Into how many shares threads cut the batch with its groups, the positions and the filters.
  int product_parts = 1;
  int position_parts = 1;
  int filter_parts = 1;
  double cost_ns = 0;

  int tasks() const { return product_parts * position_parts * filter_parts; }
};

Strategy choose_strategy(const Product& product, const od_machine& machine, double epilogue_ns);

}  // namespace opdock::simd
