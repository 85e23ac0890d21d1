// What the table's rows name, by the file that defines it.
#pragma once

#include "common/steps.hpp"
#include "onnx/ops/table.hpp"
#include "opdock/opdock.hpp"

namespace opdock::onnx {

using common::axes_from;
using common::widened;

// activation.cpp
MakeStep elu_step, selu_step, celu_step, hard_sigmoid_step, hard_swish_step, swish_step;
MakeStep thresholded_relu_step, shrink_step, formula_step, hardmax_step, gelu_step;

// attention.cpp
MakeStep attention_step, rotary_embedding_step, tensor_scatter_step;

// constant.cpp
MakeStep constant_step, constant_of_shape_step, identity_step, dropout_step;

// control.cpp
MakeStep if_step, loop_step, scan_step;

// detection.cpp
MakeStep non_max_suppression_step, roi_align_step;

// einsum.cpp
MakeStep einsum_step;

// elementwise.cpp
MakeStep is_inf_step, bit_shift_step;
MakeStep unary_step, float_unary_step, test_step, reciprocal_step, leaky_relu_step, clip_step;
MakeStep binary_step, commutative_step, mean_step, comparison_step, prelu_step;
MakeStep div_step, mod_step, pow_step, where_step, cast_step, cast_like_step;
// Reads the attributes of a Cast.
DType cast_target(NodeReader& node);

// fused.cpp
MakeStep fused_conv_step, fused_gemm_step, fused_matmul_step, biased_gelu_step, quick_gelu_step;
MakeStep skip_norm_step, embed_norm_step;

// fused_attention.cpp
MakeStep projected_attention_step, quantized_attention_step, multi_head_attention_step;
MakeStep group_query_attention_step, positioned_rotary_step;

// indexing.cpp
MakeStep top_k_step, one_hot_step, nonzero_step, compress_step, reverse_sequence_step, unique_step;

// integer_products.cpp
MakeStep matmul_integer_step, matmul_to_float_step, dynamic_matmul_step, qlinear_matmul_step;
MakeStep qgemm_step, conv_integer_step, qlinear_conv_step;

// linear.cpp
MakeStep matmul_step, gemm_step, conv_step, conv_transpose_step, causal_conv_step, col2im_step;

// losses.cpp
MakeStep likelihood_loss_step, cross_entropy_step;

// movement.cpp
MakeStep concat_step, split_step, slice_step, gather_step, pad_step;

// norm.cpp
MakeStep batch_norm_step, lrn_step, softmax_step, log_softmax_step;
MakeStep layer_norm_step, rms_norm_step, instance_norm_step, group_norm_step, lp_norm_step;
MakeStep mean_variance_norm_step;

// patterns.cpp
MakeStep range_step, tile_step, trilu_step, eye_like_step, depth_to_space_step;
MakeStep space_to_depth_step, center_crop_pad_step;

// pool.cpp
MakeStep pool_step, global_pool_step, lp_pool_step, global_lp_pool_step, max_unpool_step;

// qlinear.cpp
MakeStep qlinear_unary_step, qlinear_softmax_step, qlinear_mean_step, qlinear_binary_step;
MakeStep qlinear_where_step, qlinear_concat_step, quantized_lstm_step;

// quantize.cpp
MakeStep quantize_step, dequantize_step, dynamic_quantize_step, matmul_nbits_step;
MakeStep gather_blocks_step;

// random.cpp
MakeStep random_normal_step, random_uniform_step, bernoulli_step, multinomial_step;

// recurrent.cpp
MakeStep recurrent_step;

// scatter.cpp
MakeStep gather_elements_step, gather_nd_step, scatter_elements_step, scatter_nd_step;

// reduce.cpp
MakeStep reduce_extreme_step, reduce_log_sum_step, cumulative_step;
MakeStep reduce_step, reduce_sum_step, reduce_l1_step, reduce_l2_step, reduce_sum_square_step;
MakeStep reduce_mean_step, arg_reduce_step;

// resize.cpp
MakeStep resize_step, upsample_step;

// sampling.cpp
MakeStep grid_sample_step, affine_grid_step;

// sequence.cpp
MakeStep sequence_empty_step, sequence_construct_step, sequence_at_step, sequence_insert_step;
MakeStep sequence_erase_step, sequence_length_step, split_to_sequence_step;
MakeStep concat_from_sequence_step;

// shape.cpp
MakeStep shape_step, size_step, reshape_step, flatten_step, squeeze_step, unsqueeze_step;
MakeStep transpose_step, expand_step;

// signal.cpp
MakeStep dft_step, stft_step, cosine_window_step;

// host.cpp
MakeHostStep host_binary, host_mod, host_not, host_sign, host_where, host_cast, host_reduce;
MakeHostStep host_expand;
MakeHostStep host_concat, host_slice, host_gather, host_reshape, host_squeeze, host_unsqueeze;

// Resolves an axis that may count from the end.
inline int axis_in(int64_t axis, const Tensor& x) {
  const int rank = x.rank();
  if (axis < -rank || axis >= rank) {
    fail(OD_OUT_OF_RANGE, "shape ", x.shape(), " has no axis ", axis);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace opdock::onnx
