// What the kernels of matmul and simd.dense share. simd.dense takes x, a matrix of weights, and the
// operands of its `steps`, and computes steps(x @ weights).
#pragma once

#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/product.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {

// Matrices of `a` that share one of `b` are just more rows.
Product matrix_product(const DescView& a, const DescView& b, const DescView& y);
inline Product matrix_product(const Signature& call) {
  return matrix_product(call.input(0), call.input(1), call.output());
}

// In panels of `width` columns.
Desc by_columns(const DescView& b, int64_t width);

// Throws if the steps do not fit a result of that shape.
Epilogue matmul_epilogue(const Signature& call, Ints shape);

}  // namespace opdock::simd
