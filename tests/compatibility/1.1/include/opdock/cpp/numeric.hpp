// More of NumPy's arithmetic: further elementwise functions, bits, statistics and ranges.
#pragma once

#include "opdock/cpp/elementwise.hpp"

namespace opdock {

// clang-format off
inline Tensor square(const Tensor& x) { return call("square", {x}); }
inline Tensor reciprocal(const Tensor& x) { return call("reciprocal", {x}); }
inline Tensor rsqrt(const Tensor& x) { return call("rsqrt", {x}); }
inline Tensor silu(const Tensor& x) { return call("silu", {x}); }
inline Tensor trunc(const Tensor& x) { return call("trunc", {x}); }
inline Tensor expm1(const Tensor& x) { return call("expm1", {x}); }
inline Tensor log1p(const Tensor& x) { return call("log1p", {x}); }
inline Tensor log2(const Tensor& x) { return call("log2", {x}); }
inline Tensor log10(const Tensor& x) { return call("log10", {x}); }
inline Tensor tan(const Tensor& x) { return call("tan", {x}); }
inline Tensor asin(const Tensor& x) { return call("asin", {x}); }
inline Tensor acos(const Tensor& x) { return call("acos", {x}); }
inline Tensor atan(const Tensor& x) { return call("atan", {x}); }
inline Tensor sinh(const Tensor& x) { return call("sinh", {x}); }
inline Tensor cosh(const Tensor& x) { return call("cosh", {x}); }
inline Tensor isinf(const Tensor& x) { return call("isinf", {x}); }
inline Tensor isfinite(const Tensor& x) { return call("isfinite", {x}); }
inline Tensor bitwise_invert(const Tensor& x) { return call("bitwise_invert", {x}); }

#define OPDOCK_BINARY(op)                              \
  template <class A, class B> requires Operands<A, B>  \
  Tensor op(const A& a, const B& b) { return detail::binary(#op, a, b); }

OPDOCK_BINARY(atan2)
OPDOCK_BINARY(logaddexp)
OPDOCK_BINARY(bitwise_and)
OPDOCK_BINARY(bitwise_or)
OPDOCK_BINARY(bitwise_xor)
OPDOCK_BINARY(bitwise_left_shift)
OPDOCK_BINARY(bitwise_right_shift)

#undef OPDOCK_BINARY

template <class Low, class High> requires Operands<Tensor, Low> && Operands<Tensor, High>
Tensor clip(const Tensor& x, const Low& low, const High& high) {
  return call("clip", {x, detail::operand(low, x), detail::operand(high, x)});
}
// clang-format on

#define OPDOCK_REDUCTION(op)                                                      \
  inline Tensor op(const Tensor& x) { return call(#op, {x}); }                    \
  inline Tensor op(const Tensor& x, const IntList& axes, bool keepdims = false) { \
    return call(#op, {x}, {{"axes", axes.span()}, {"keepdims", keepdims}});       \
  }

OPDOCK_REDUCTION(any)
OPDOCK_REDUCTION(all)
OPDOCK_REDUCTION(logsumexp)

#undef OPDOCK_REDUCTION

// The divisor is the number of elements less `correction`.
inline Tensor var(const Tensor& x) { return call("var", {x}); }
inline Tensor var(const Tensor& x, const IntList& axes, bool keepdims = false,
                  double correction = 0) {
  return call("var", {x},
              {{"axes", axes.span()}, {"keepdims", keepdims}, {"correction", correction}});
}

// The operator "std", whose name C++ has taken.
inline Tensor stddev(const Tensor& x) { return call("std", {x}); }
inline Tensor stddev(const Tensor& x, const IntList& axes, bool keepdims = false,
                     double correction = 0) {
  return call("std", {x},
              {{"axes", axes.span()}, {"keepdims", keepdims}, {"correction", correction}});
}

// Of the elements over `axes` as one vector. `order` may be infinite.
inline Tensor norm(const Tensor& x) { return call("norm", {x}); }
inline Tensor norm(const Tensor& x, const IntList& axes, bool keepdims = false, double order = 2) {
  return call("norm", {x}, {{"axes", axes.span()}, {"keepdims", keepdims}, {"order", order}});
}

inline Tensor log_softmax(const Tensor& x, const IntList& axes = -1) {
  return call("log_softmax", {x}, {{"axes", axes.span()}});
}

inline Tensor cumsum(const Tensor& x, int64_t axis = 0) {
  return call("cumsum", {x}, {{"axis", axis}});
}

// start + i * step for each i below `count`. Both have rank 0.
inline Tensor arange(const Tensor& start, const Tensor& step, const Size& count) {
  return call("arange", {start, step}, {{"count", count}});
}
// 0, 1, ..., count - 1, as int64.
inline Tensor arange(const Size& count) { return arange(scalar(0), scalar(1), count); }

// As random_like, but from the standard normal distribution.
inline Tensor normal_like(const Tensor& x) { return call("normal_like", {x}); }

// `count` indices of the last axis, drawn in proportion to `weights`.
inline Tensor multinomial(const Tensor& weights, int64_t count = 1, bool replacement = false) {
  return call("multinomial", {weights}, {{"count", count}, {"replacement", replacement}});
}

}  // namespace opdock
