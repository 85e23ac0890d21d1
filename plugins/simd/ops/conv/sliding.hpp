// Depthwise convolution with the usual windows, on channels that lie in vectors.
#pragma once

#include "simd/micro/depthwise.hpp"
#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {

// The call has no residual, and its weights are in blocks of kPackedFilters.
class SlidingDepthwise {
 public:
  static bool takes(const Signature& call, const DescView& x, const DescView& y);
  static double serial_ns(const Signature& call);

  SlidingDepthwise(const Signature& call, Epilogue epilogue);

  void run(const Frame& frame) const;

 private:
  void run_lines(const Frame& frame, int64_t image, Interval lines, Interval vectors) const;

  int64_t lanes_ = gemm_target().panels.lanes;
  Epilogue epilogue_;
  int64_t images_;
  int64_t channels_;
  common::WindowAxis down_, across_;
  DepthwiseKernel kernel_;
  ImageStrides x_, y_;
  std::vector<int64_t> x_vectors_, w_vectors_, y_vectors_;
  bool pads_;
  ChannelPadding padding_;
  int threads_;
  bool shares_channels_;  // or else lines
  int64_t band_lines_;    // that are done for all channels before the next are
};

}  // namespace opdock::simd
