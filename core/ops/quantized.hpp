// What the shape rules of the quantized operators share.
#pragma once

#include "core/ops/rules.hpp"
#include "opdock/cpp/quantized.hpp"

namespace opdock::ops {

// These check the attribute of that name. A block of 0 is the whole length.
int64_t checked_bits(const Signature& call);
int64_t checked_block(const Signature& call, int64_t length);
DType dtype_attribute(const Signature& call);

// The shape of the numbers that `values` holds, under "bits" and "block".
Shape unpacked_shape(const Signature& call, const DescView& values);

}  // namespace opdock::ops
