// Which input of a call is which, in conv, matmul and their fused forms; see layers/layers.hpp.
#pragma once

#include "opdock/cpp/signature.hpp"

namespace opdock::simd::linear {

// An absent input is negative.
struct Roles {
  explicit Roles(const Signature& call)
      : residual(call.op().ends_with("_add") ? 0 : -1),
        x(residual + 1),
        weight(x + 1),
        slope(call.op().starts_with("simd.") && call.flag("prelu") ? call.input_count() - 1 : -1),
        end(slope >= 0 ? slope : call.input_count()),
        bias((end - weight) % 2 == 0 ? weight + 1 : -1),
        scale(end - weight > 2 ? end - 2 : -1),
        rectifies(call.op().starts_with("simd.") && call.flag("relu")) {}

  int residual;
  int x;
  int weight;
  int slope;
  int end;  // of the inputs before the slope
  int bias;
  int scale;  // the shift follows it
  bool rectifies;
};

}  // namespace opdock::simd::linear
