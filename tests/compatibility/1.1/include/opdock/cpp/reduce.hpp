// Reductions. Without axes they cover the whole tensor.
#pragma once

#include "opdock/cpp/call.hpp"

namespace opdock {

#define OPDOCK_REDUCTION(op)                                                      \
  inline Tensor op(const Tensor& x) { return call(#op, {x}); }                    \
  inline Tensor op(const Tensor& x, const IntList& axes, bool keepdims = false) { \
    return call(#op, {x}, {{"axes", axes.span()}, {"keepdims", keepdims}});       \
  }

OPDOCK_REDUCTION(sum)
OPDOCK_REDUCTION(mean)
OPDOCK_REDUCTION(prod)
OPDOCK_REDUCTION(max)
OPDOCK_REDUCTION(min)
// Over several axes, these two give the plain index within those axes.
OPDOCK_REDUCTION(argmax)
OPDOCK_REDUCTION(argmin)

#undef OPDOCK_REDUCTION

inline Tensor softmax(const Tensor& x, const IntList& axes = -1) {
  return call("softmax", {x}, {{"axes", axes.span()}});
}

// Undoes a broadcast from `shape` by summing.
inline Tensor sum_to_shape(const Tensor& x, const IntList& shape) {
  return call("sum_to_shape", {x}, {{"shape", shape.span()}});
}

}  // namespace opdock
