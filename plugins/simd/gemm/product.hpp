// A matrix product or a convolution, as one problem, and the strategy for it:
//
//   y[position, filter] = bias[filter] + sum over taps and channels of
//                         x[position, tap, channel] * w[filter, tap, channel]
//
// A matrix product has one tap. Its rows are positions, and its columns filters.
#pragma once

#include "simd/gemm/windows.hpp"
#include "simd/micro/gemm.hpp"

namespace opdock::simd::linear {

// It borrows the descriptors of its operands.
struct Product {
  Grid batch;  // whole products, each with weights of its own
  Windows windows;
  int64_t groups;
  AxisOf x_channel;
  AxisOf w_channel;
  AxisOf w_filter;
  AxisOf y_filter;
  bool is_transposed = false;  // then the groups divide the weights' channels, not their filters

  DType dtype() const { return y_filter.desc.dtype(); }
  // Of one group.
  int64_t channels() const { return w_channel.extent() / (is_transposed ? groups : 1); }
  int64_t filters() const { return y_filter.extent() / groups; }
};

// The most rows whose sums are held at once.
inline constexpr int64_t kBlockRows = 48;

struct Strategy {
  // Of the tiles in which positions are rows and filters columns.
  TileKind kind = TileKind::kOuter;
  // For each region: whether filters are the rows instead, and adjacent positions the lanes.
  std::vector<bool> across;
  // As in Terms.
  int64_t adjacent = 0;
  // If not 0, the taps of a block of rows are first copied to scratch, this many elements apart.
  int64_t gather_pitch = 0;
  int64_t gather_run = 1;  // how many taps share a cache line
  int64_t block_rows = kBlockRows;
  int64_t block_filters = kBlockRows;  // the same, across
  // A longer line of terms is summed in parts.
  int64_t longest_line = INT64_MAX;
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

Strategy choose_strategy(const Product& product, const od_machine& machine);

// The lanes of the widest vector.
int lanes_of(DType dtype);

}  // namespace opdock::simd::linear
