#include "simd/ops/indexing.hpp"
#include "simd/ops/pass.hpp"
#include "simd/ops/resize.hpp"
#include "simd/ops/conv/fused.hpp"
#include "simd/linear/linear.hpp"
#include "simd/ops/recurrent.hpp"
#include "simd/micro/rows.hpp"
#include "simd/thin/thin.hpp"
#include "simd/training/training.hpp"
#include "simd/transformers/transformers.hpp"

namespace opdock::simd {
namespace {

void add_all(Registrar& registrar) {
  registrar.add_note(text("Highway target ", target_name()));
  add_elementwise_kernels(registrar);
  add_chains(registrar);
  add_movement_kernels(registrar);
  add_gather_kernel(registrar);
  add_scatter_kernel(registrar);
  add_nonzero_kernel(registrar);
  add_random_kernel(registrar);
  add_reduction_kernels(registrar);
  add_softmax_kernel(registrar);
  add_linear_kernels(registrar);
  add_layers(registrar);
  add_recurrent_kernels(registrar);
  add_transformer_layers(registrar);
  add_resize_kernel(registrar);
  add_thin_kernels(registrar);
  add_batch_norm_kernels(registrar);
  add_max_pool_gradient_kernel(registrar);
  add_cross_entropy_kernels(registrar);
  add_optimizer_kernels(registrar);
}

}  // namespace
}  // namespace opdock::simd

OPDOCK_PLUGIN(opdock::simd::add_all, "simd", "Tuned CPU kernels that are safe for real time")
