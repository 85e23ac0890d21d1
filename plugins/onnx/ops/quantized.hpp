// What the quantized operators share.
#pragma once

#include "onnx/ops/parts.hpp"

namespace opdock::onnx {

// A scale or a zero point for a whole tensor, with rank 0.
Tensor single(const Tensor& factor);
// That input, or else a zero for integers like `values`.
Tensor zero_point(const NodeCall& io, size_t input, const Tensor& values);

// `block` indices along `axis` share each scale and zero point. With 0, one index does.
Tensor dequantize_along(const Datum& values, const Tensor& scale, const Tensor& zero, int64_t axis,
                        int64_t block);
// To the dtype of `zero`.
Tensor quantize_to(const Tensor& x, const Tensor& scale, const Tensor& zero);
// As uint8, over its own range.
Quantized quantize_dynamically(const Tensor& x);

// Of operands less their zero points, as int32. Those of `a` may be for its rows, and those of `b`
// for its columns.
Tensor integer_matmul(const Tensor& a, const Tensor& a_zero, const Tensor& b, const Tensor& b_zero);
// The same, times both scales. A plan keeps no int32 between the two.
Tensor scaled_matmul(const Quantized& a, const Quantized& b);

}  // namespace opdock::onnx
