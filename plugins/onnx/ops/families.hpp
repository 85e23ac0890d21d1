// What the table's rows name, by the file that defines it.
#pragma once

#include "onnx/ops/table.hpp"
#include "opdock/opdock.hpp"

namespace opdock::onnx {

// constant.cpp
MakeStep constant_step, constant_of_shape_step, identity_step, dropout_step;

// elementwise.cpp
MakeStep unary_step, float_unary_step, test_step, reciprocal_step, leaky_relu_step, clip_step;
MakeStep binary_step, commutative_step, mean_step, comparison_step, prelu_step;
MakeStep div_step, mod_step, pow_step, where_step, cast_step, cast_like_step;
// Reads the attributes of a Cast.
DType cast_target(NodeReader& node);

// linear.cpp
MakeStep matmul_step, gemm_step, conv_step, conv_transpose_step, pool_step, global_pool_step;

// movement.cpp
MakeStep concat_step, split_step, slice_step, gather_step, pad_step;

// norm.cpp
MakeStep batch_norm_step, lrn_step, softmax_step, log_softmax_step;

// reduce.cpp
MakeStep reduce_step, reduce_sum_step, reduce_l1_step, reduce_l2_step, reduce_sum_square_step;
MakeStep arg_reduce_step;

// shape.cpp
MakeStep shape_step, size_step, reshape_step, flatten_step, squeeze_step, unsqueeze_step;
MakeStep transpose_step, expand_step;

// host.cpp
MakeHostStep host_binary, host_mod, host_not, host_where, host_cast, host_prod;
MakeHostStep host_concat, host_slice, host_gather, host_reshape, host_squeeze, host_unsqueeze;

// Resolves an axis that may count from the end.
inline int axis_in(int64_t axis, const Tensor& x) {
  const int rank = x.rank();
  if (axis < -rank || axis >= rank) {
    fail(OD_OUT_OF_RANGE, "shape ", x.shape(), " has no axis ", axis);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

// The axes from `first` on.
inline Shape axes_from(int first, const Tensor& x) {
  Shape axes(std::max(x.rank() - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace opdock::onnx
