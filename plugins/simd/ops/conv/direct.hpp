// Direct convolution, which reads just its taps from any window of any layout.
#pragma once

#include "simd/gemm/direct.hpp"

namespace opdock::simd::linear {

class DirectConv {
 public:
  static void query(Query& query);
  explicit DirectConv(const Signature& call);

  int64_t scratch_bytes() const { return multiplier_.scratch_bytes(); }
  int64_t prepared_bytes() const { return multiplier_.prepared_bytes(); }
  void run(const Frame& frame) const {
    multiplier_.run(frame);
    padding_.clear(frame.output());
  }

 private:
  Multiplier multiplier_;
  ChannelPadding padding_;
};

}  // namespace opdock::simd::linear
