// Matrix products of any strides, with batch axes that broadcast.
#pragma once

#include "simd/gemm/direct.hpp"

namespace opdock::simd::linear {

class Matmul {
 public:
  static void query(Query& query);
  explicit Matmul(const Signature& call);

  int64_t scratch_bytes() const { return multiplier_.scratch_bytes(); }
  int64_t prepared_bytes() const { return multiplier_.prepared_bytes(); }
  void run(const Frame& frame) const { multiplier_.run(frame); }

 private:
  Multiplier multiplier_;
};

}  // namespace opdock::simd::linear
