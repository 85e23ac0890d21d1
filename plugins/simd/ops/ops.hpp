// Each family of kernels adds itself, and any fused operators that it has.
#pragma once

#include "opdock/cpp/definitions.hpp"

namespace opdock::simd {

void add_elementwise_kernels(Registrar& registrar);
void add_chains(Registrar& registrar);
void add_movement_kernels(Registrar& registrar);
void add_gather_kernel(Registrar& registrar);
void add_scatter_kernel(Registrar& registrar);
void add_nonzero_kernel(Registrar& registrar);
void add_range_kernels(Registrar& registrar);
void add_topk_kernel(Registrar& registrar);
void add_suppression_kernel(Registrar& registrar);
void add_random_kernel(Registrar& registrar);
void add_reduction_kernels(Registrar& registrar);
void add_softmax_kernel(Registrar& registrar);
void add_resize_kernel(Registrar& registrar);
void add_fused_convolutions(Registrar& registrar);
void add_direct_convolutions(Registrar& registrar);
void add_panel_convolutions(Registrar& registrar);
void add_slab_convolutions(Registrar& registrar);
void add_winograd_convolutions(Registrar& registrar);
void add_winograd_packing(Registrar& registrar);
void add_thin_convolutions(Registrar& registrar);
void add_line_sums(Registrar& registrar);
void add_fourier_kernels(Registrar& registrar);
void add_separable_convolutions(Registrar& registrar);
void add_channelwise_kernels(Registrar& registrar);
void add_weight_gradient(Registrar& registrar);
void add_tiled_matmul(Registrar& registrar);
void add_panel_matmul(Registrar& registrar);
void add_packed_matmul(Registrar& registrar);
void add_quantized_kernels(Registrar& registrar);
void add_attention_kernels(Registrar& registrar);
void add_fused_attention(Registrar& registrar);
void add_norms(Registrar& registrar);
void add_recurrent_kernels(Registrar& registrar);
void add_batch_norm_kernels(Registrar& registrar);
void add_max_pool_gradient_kernel(Registrar& registrar);
void add_cross_entropy_kernels(Registrar& registrar);
void add_optimizer_kernels(Registrar& registrar);

}  // namespace opdock::simd
