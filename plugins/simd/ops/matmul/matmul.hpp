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

// With fewer, the weights are read no more than twice.
inline constexpr int64_t kFewestPackedRows = 12;

// Whether it is a few rows times a matrix that no cache keeps, so that reading that is all its
// work.
inline bool streams_weights(const Signature& call) {
  const DescView weight = call.input(1);
  return weight.rank() == 2 && 2 * weight.bytes() > call.machine().l2_bytes &&
         call.output().elements() < kFewestPackedRows * weight.extent(1);
}

}  // namespace opdock::simd
