#include "simd/fusion/fusers.hpp"
#include "simd/micro/rows.hpp"
#include "simd/micro/targets.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

void add_all(Registrar& registrar) {
  choose_target();
  registrar.add_note(text("Highway target ", target_name()));
  add_elementwise_kernels(registrar);
  add_chains(registrar);
  add_movement_kernels(registrar);
  add_gather_kernel(registrar);
  add_scatter_kernel(registrar);
  add_nonzero_kernel(registrar);
  add_range_kernels(registrar);
  add_topk_kernel(registrar);
  add_suppression_kernel(registrar);
  add_random_kernel(registrar);
  add_reduction_kernels(registrar);
  add_softmax_kernel(registrar);
  add_resize_kernel(registrar);
  add_fused_convolutions(registrar);
  add_direct_convolutions(registrar);
  add_panel_convolutions(registrar);
  add_slab_convolutions(registrar);
  add_winograd_convolutions(registrar);
  add_winograd_packing(registrar);
  add_thin_convolutions(registrar);
  add_line_sums(registrar);
  add_fourier_kernels(registrar);
  add_separable_convolutions(registrar);
  add_channelwise_kernels(registrar);
  add_weight_gradient(registrar);
  add_tiled_matmul(registrar);
  add_panel_matmul(registrar);
  add_packed_matmul(registrar);
  add_quantized_kernels(registrar);
  add_attention_kernels(registrar);
  add_fused_attention(registrar);
  add_norms(registrar);
  add_recurrent_kernels(registrar);
  add_batch_norm_kernels(registrar);
  add_max_pool_gradient_kernel(registrar);
  add_cross_entropy_kernels(registrar);
  add_optimizer_kernels(registrar);
  add_fuser(registrar, "chains", claim_chains, OD_FUSER_ANY_SIZE);
  add_fuser(registrar, "layers", claim_convolutions, OD_FUSER_ANY_SIZE);
  add_fuser(registrar, "lines", claim_line_sums, OD_FUSER_ANY_SIZE);
  add_fuser(registrar, "quantized", claim_quantized_layers, OD_FUSER_ANY_SIZE);
  add_fuser(registrar, "transformers", claim_transformer_layers, OD_FUSER_ANY_SIZE);
}

}  // namespace
}  // namespace opdock::simd

OPDOCK_PLUGIN(opdock::simd::add_all, "simd", "Tuned CPU kernels that are safe for real time")
