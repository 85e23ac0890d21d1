// Numbers that are kept as small integers, with scales and zero points. docs/precision.md has the
// shapes.
#pragma once

#include "opdock/cpp/linear.hpp"

namespace opdock {

// It stands for (values - zero) * scale. Without a scale, the values are 16-bit floats.
struct Quantized {
  Tensor values;
  Tensor scale{};
  Tensor zero{};
  int64_t bits = 8;   // with 4, each byte holds two along the last axis, the low one first
  int64_t block = 0;  // so many along the last axis share a scale; with 0, scales broadcast
};

// round(x / scale) + zero, saturated.
inline Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero, DType dtype) {
  return call("quantize", {x, scale, zero}, {{"dtype", dtype}});
}

inline Tensor dequantize(const Quantized& q) {
  return call("dequantize", {q.values, q.scale, q.zero}, {{"bits", q.bits}, {"block", q.block}});
}

// The rows of a matrix, with the scales and zero points that their ranges suggest.
inline Quantized quantize_rows(const Tensor& matrix, int64_t bits, int64_t block = 0) {
  auto parts = call_many("quantize_rows", 3, {matrix}, {{"bits", bits}, {"block", block}});
  return {std::move(parts[0]), std::move(parts[1]), std::move(parts[2]), bits, block};
}

// `weight` has a row for each column of the result.
inline Tensor quantized_matmul(const Tensor& x, const Quantized& weight,
                               const char* compute = "float32") {
  return call("quantized_matmul",
              weight.scale ? Tensors{x, weight.values, weight.scale, weight.zero}
                           : Tensors{x, weight.values},
              {{"bits", weight.bits}, {"block", weight.block}, {"compute", compute}});
}

// `weight` is of 16-bit floats.
inline Tensor quantized_conv(const Tensor& x, const Quantized& weight,
                             const ConvOptions& options = {}, const char* compute = "float32") {
  return call("quantized_conv", {x, weight.values},
              {{"stride", options.stride},
               {"padding", options.padding},
               {"dilation", options.dilation},
               {"groups", options.groups},
               {"compute", compute}});
}

// These two sum in integers.
inline Tensor quantized_matmul(const Quantized& x, const Quantized& weight) {
  return call("quantized_matmul",
              {x.values, weight.values, weight.scale, weight.zero, x.scale, x.zero});
}
inline Tensor quantized_conv(const Quantized& x, const Quantized& weight,
                             const ConvOptions& options = {}) {
  return call("quantized_conv",
              {x.values, weight.values, weight.scale, weight.zero, x.scale, x.zero},
              {{"stride", options.stride},
               {"padding", options.padding},
               {"dilation", options.dilation},
               {"groups", options.groups}});
}

}  // namespace opdock
