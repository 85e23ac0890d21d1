// Elementwise operators. They broadcast as in NumPy, and take a number wherever they take a tensor.
#pragma once

#include "opdock/cpp/call.hpp"

namespace opdock {

template <class T>
concept Number = std::is_arithmetic_v<T>;

// Two operands, of which at least one is a tensor.
template <class A, class B>
concept Operands = (std::same_as<A, Tensor> && (std::same_as<B, Tensor> || Number<B>)) ||
                   (Number<A> && std::same_as<B, Tensor>);

namespace detail {

// `value` as an operand beside `other`.
template <class Other>
const Tensor& operand(const Tensor& value, const Other& /*other*/) {
  return value;
}
template <Number Scalar>
Tensor operand(Scalar value, const Tensor& other) {
  return scalar(value, other);
}

template <class A, class B>
Tensor binary(const char* op, const A& a, const B& b) {
  return call(op, {operand(a, b), operand(b, a)});
}

}  // namespace detail

// clang-format off
inline Tensor negative(const Tensor& x) { return call("negative", {x}); }
inline Tensor abs(const Tensor& x) { return call("abs", {x}); }
inline Tensor sign(const Tensor& x) { return call("sign", {x}); }
inline Tensor floor(const Tensor& x) { return call("floor", {x}); }
inline Tensor ceil(const Tensor& x) { return call("ceil", {x}); }
inline Tensor round(const Tensor& x) { return call("round", {x}); }
inline Tensor relu(const Tensor& x) { return call("relu", {x}); }
inline Tensor sqrt(const Tensor& x) { return call("sqrt", {x}); }
inline Tensor exp(const Tensor& x) { return call("exp", {x}); }
inline Tensor log(const Tensor& x) { return call("log", {x}); }
inline Tensor tanh(const Tensor& x) { return call("tanh", {x}); }
inline Tensor sigmoid(const Tensor& x) { return call("sigmoid", {x}); }
inline Tensor erf(const Tensor& x) { return call("erf", {x}); }
inline Tensor sin(const Tensor& x) { return call("sin", {x}); }
inline Tensor cos(const Tensor& x) { return call("cos", {x}); }
inline Tensor isnan(const Tensor& x) { return call("isnan", {x}); }
inline Tensor logical_not(const Tensor& x) { return call("logical_not", {x}); }
inline Tensor operator-(const Tensor& x) { return negative(x); }

#define OPDOCK_BINARY(function, op)                    \
  template <class A, class B> requires Operands<A, B>  \
  Tensor function(const A& a, const B& b) { return detail::binary(op, a, b); }

OPDOCK_BINARY(add, "add")
OPDOCK_BINARY(subtract, "subtract")
OPDOCK_BINARY(multiply, "multiply")
OPDOCK_BINARY(divide, "divide")
OPDOCK_BINARY(floor_divide, "floor_divide")
OPDOCK_BINARY(remainder, "remainder")
OPDOCK_BINARY(pow, "pow")
OPDOCK_BINARY(maximum, "maximum")
OPDOCK_BINARY(minimum, "minimum")
OPDOCK_BINARY(prelu, "prelu")
OPDOCK_BINARY(equal, "equal")
OPDOCK_BINARY(not_equal, "not_equal")
OPDOCK_BINARY(less, "less")
OPDOCK_BINARY(less_equal, "less_equal")
OPDOCK_BINARY(greater, "greater")
OPDOCK_BINARY(greater_equal, "greater_equal")
OPDOCK_BINARY(logical_and, "logical_and")
OPDOCK_BINARY(logical_or, "logical_or")
OPDOCK_BINARY(logical_xor, "logical_xor")
OPDOCK_BINARY(operator+, "add")
OPDOCK_BINARY(operator-, "subtract")
OPDOCK_BINARY(operator*, "multiply")
OPDOCK_BINARY(operator/, "divide")
OPDOCK_BINARY(operator<, "less")
OPDOCK_BINARY(operator<=, "less_equal")
OPDOCK_BINARY(operator>, "greater")
OPDOCK_BINARY(operator>=, "greater_equal")

#undef OPDOCK_BINARY

// x += y is x = x + y, in place where no other tensor could see that.
template <class B> requires Operands<Tensor, B>
Tensor& operator+=(Tensor& a, const B& b) { return update(a, "add", {detail::operand(b, a)}); }
template <class B> requires Operands<Tensor, B>
Tensor& operator-=(Tensor& a, const B& b) { return update(a, "subtract", {detail::operand(b, a)}); }
template <class B> requires Operands<Tensor, B>
Tensor& operator*=(Tensor& a, const B& b) { return update(a, "multiply", {detail::operand(b, a)}); }
template <class B> requires Operands<Tensor, B>
Tensor& operator/=(Tensor& a, const B& b) { return update(a, "divide", {detail::operand(b, a)}); }

template <class A, class B> requires Operands<A, B>
Tensor where(const Tensor& condition, const A& a, const B& b) {
  return call("where", {condition, detail::operand(a, b), detail::operand(b, a)});
}
// clang-format on

inline Tensor cast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : call("cast", {x}, {{"dtype", dtype}});
}

// Fresh numbers from [0, 1), in the shape of `x` and on its device. Each follows from the context's
// random state and its own index alone, so no layout, backend or thread count changes it.
inline Tensor random_like(const Tensor& x) { return call("random_like", {x}); }

}  // namespace opdock
