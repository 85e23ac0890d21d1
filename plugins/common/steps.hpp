// For the plugins that compute with the standard operators, step by step.
#pragma once

#include "opdock/cpp/elementwise.hpp"

namespace opdock::common {

// As float32 or float64, so that a 16-bit result of several steps is rounded only once.
inline Tensor widened(const Tensor& x) {
  return x.dtype() == DType::kFloat64 ? x : cast(x, DType::kFloat32);
}

// `first`, `first` + 1, ..., up to the last axis of `x`.
inline Shape axes_from(int first, const Tensor& x) {
  Shape axes;
  for (int axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace opdock::common
