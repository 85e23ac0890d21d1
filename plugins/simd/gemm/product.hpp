// A matrix product or a convolution, as one problem:
//
//   y[position, filter] = bias[filter] + sum over taps and channels of
//                         x[position, tap, channel] * w[filter, tap, channel]
//
// A matrix product has one tap. Its rows are positions, and its columns filters.
#pragma once

#include "simd/gemm/tiles.hpp"
#include "simd/gemm/windows.hpp"

namespace opdock::simd {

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
  int64_t positions() const;
  const Region& largest_region() const;
  // Whether neither neighbouring channels nor neighbouring positions fill the cache lines read.
  bool is_scattered() const;
  // One core's time to fetch such an input.
  double scattered_cycles() const;
};

// The terms of one line of a product's taps, as runs.
class Runs {
 public:
  Runs() = default;
  // The rows are the input, and the columns the weights.
  // If it `splits`, runs of a few channels become single terms, which large tiles prefer.
  Runs(const Product& product, int64_t group, bool splits = false);

  // With the weights as the rows.
  Runs transposed() const;
  // For rows whose terms have been copied side by side.
  Runs gathered() const;

  // Those of a region's windows. They refer to this.
  Sum of(const Region& region) const;
  int64_t bytes() const { return static_cast<int64_t>(std::span(runs_).size_bytes()); }

 private:
  static constexpr int64_t kLongestSplitRun = 4;

  void add(Run run);
  void split_runs();

  std::vector<Run> runs_;

  int64_t channels_ = 0;
  Sum steps_;  // without its counts
  bool is_gathered_ = false;
};

// Appends where `filters` lie in the result, when they are in the lanes from `lane` on.
void list_segments(const AxisOf& y_filter, Interval filters, int64_t lane, int64_t lanes,
                   std::vector<Segment>& segments);

// The lanes of the widest vector.
int lanes_of(DType dtype);

}  // namespace opdock::simd
