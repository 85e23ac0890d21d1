// What the decompositions and gradient rules of several families share.
#pragma once

#include "opdock/cpp/operator.hpp"

namespace opdock::ops {

inline constexpr uint64_t kSavesInput = saves_input(0);
inline constexpr uint64_t kSavesOutput = saves_output();

// As float32 or float64, so that a decomposition rounds a 16-bit result once.
Tensor widened(const Tensor& x);

// `constant`, where an operator can take it together with `x`.
Tensor beside(const Tensor& x, const Tensor& constant);

// 0, step, 2 * step, ... as int64, beside `x`.
Tensor counting(const Tensor& x, const Size& count, const Size& step = 1);

// As an operand beside `x`, like `scalar`.
Tensor scalar_of(const Size& size, const Tensor& x);

// A vector as `axis` of a tensor whose other axes have extent 1.
Tensor along(const Tensor& vector, int64_t axis, int rank);

// The result of `call`, beside `x`, when it holds nothing but `value`.
Tensor filled(const Signature& call, const Tensor& x, double value);

// The gradient rule of an operator that at most casts or broadcasts its input.
void pass_through(Derivation& call);

// The layout that the gradient of a tensor like `x` should have.
Layout gradient_layout(const DescView& x);

// Zeros that may be written in place, in the shape and layout of `x` and the dtype and device of
// `like`.
Tensor zeros_for(const DescView& x, const Tensor& like);

// `labels` as int64. The call fails if one is negative, or `count` or more.
Tensor checked_labels(const Tensor& labels, int64_t count);

// Which elements of `x` the greatest or least of them, `extreme`, was taken from.
Tensor attains(const Tensor& x, const Tensor& extreme);

}  // namespace opdock::ops
