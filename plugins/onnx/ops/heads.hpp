// What the operators of attention share.
#pragma once

#include "onnx/ops/parts.hpp"

namespace opdock::onnx {

// As (batch, heads, steps, size), from that or from (batch, steps, heads * size).
inline Tensor split_heads(const Tensor& x, int64_t heads) {
  if (x.rank() == 4 && (heads == 0 || heads == x.extent(1))) return x;
  if (x.rank() != 3 || heads < 1 || x.extent(2) % heads != 0) {
    fail(OD_INVALID_ARGUMENT, "shape ", x.shape(), " does not split into ", heads, " heads");
  }
  return transpose(reshape(x, Sizes{x.size(0), x.size(1), heads, x.extent(2) / heads}),
                   {0, 2, 1, 3});
}

inline Tensor join_heads(const Tensor& x) {
  return reshape(transpose(x, {0, 2, 1, 3}),
                 Sizes{x.size(0), x.size(2), x.extent(1) * x.extent(3)});
}

// Turns the first pairs of each head by angles whose cosines and sines are (batch, steps, pairs).
inline Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                      bool interleaved) {
  if (cosines.rank() != 3 || sines.rank() != 3 || 2 * cosines.extent(2) > x.extent(3)) {
    fail(OD_INVALID_ARGUMENT, "tables of shape ", cosines.shape(), " cannot turn a head's ",
         x.extent(3), " elements");
  }
  const int64_t width = 2 * cosines.extent(2);
  const Tensor cos = expand_dims(cosines, 1);
  const Tensor sin = expand_dims(sines, 1);
  const Tensor a = slice(x, 3, interleaved ? Range{0, width, 2} : Range{0, width / 2});
  const Tensor b = slice(x, 3, interleaved ? Range{1, width, 2} : Range{width / 2, width});
  const std::array turned{a * cos - b * sin, a * sin + b * cos};
  const Tensor y = interleaved
                       ? reshape(stack(turned, 4), Sizes{x.size(0), x.size(1), x.size(2), width})
                       : concat(turned, 3);
  return width < x.extent(3) ? concat({y, slice_axis(x, 3, width)}, 3) : y;
}

}  // namespace opdock::onnx
