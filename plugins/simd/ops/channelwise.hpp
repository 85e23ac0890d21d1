// Depthwise convolution, max_pool and avg_pool: each channel on its own, in any layout.
#pragma once

#include "simd/gemm/windows.hpp"
#include "simd/micro/sweep.hpp"

namespace opdock::simd::linear {

class Channelwise {
 public:
  static void query(Query& query);
  explicit Channelwise(const Signature& call);

  int64_t prepared_bytes() const;
  void run(const Frame& frame) const;

 private:
  Sweep sweep_;
  ChannelPadding padding_;
  int tasks_;
  SweepLoop<float> float_loop_ = nullptr;  // one of the two is set
  SweepLoop<double> double_loop_ = nullptr;
};

}  // namespace opdock::simd::linear
