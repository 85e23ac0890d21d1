// Exact products of 8-bit integers, though float kernels compute them. Operands are float32 with
// whole values from -255 to 255, and results are int32.
#pragma once

#include "onnx/ops/window.hpp"

namespace opdock::onnx {

Tensor exact_matmul(const Tensor& a, const Tensor& b);
Tensor exact_conv(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups);

}  // namespace opdock::onnx
