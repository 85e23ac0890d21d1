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
        bias((call.input_count() - weight) % 2 == 0 ? weight + 1 : -1),
        scale(call.input_count() - weight > 2 ? call.input_count() - 2 : -1),
        rectifies(call.op().starts_with("simd.") && call.flag("relu")) {}

  int residual;
  int x;
  int weight;
  int bias;
  int scale;  // the shift follows it
  bool rectifies;
};

}  // namespace opdock::simd::linear
