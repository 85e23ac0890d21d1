// What the decompositions of several families share.
#pragma once

#include "opdock/cpp/signature.hpp"
#include "opdock/cpp/tensor.hpp"

namespace opdock::ops {

// As float32 or float64, so that a decomposition rounds a 16-bit result once.
Tensor widened(const Tensor& x);

// `constant`, where an operator can take it together with `x`.
Tensor beside(const Tensor& x, const Tensor& constant);

// 0, step, 2 * step, ... as int64, beside `x`.
Tensor counting(const Tensor& x, int64_t count, int64_t step = 1);

// A vector as `axis` of a tensor whose other axes have extent 1.
Tensor along(const Tensor& vector, int64_t axis, int rank);

// The result of `call`, beside `x`, when it holds nothing but `value`.
Tensor filled(const Signature& call, const Tensor& x, double value);

}  // namespace opdock::ops
