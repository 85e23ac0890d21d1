#include "core/ops/standard.hpp"

#include "core/memory/host_spaces.hpp"
#include "core/ops/resize.hpp"
#include "opdock/cpp/registrar.hpp"

namespace opdock {
namespace {

void add_all(Registrar& registrar) {
  core::add_host_spaces(registrar);
  ops::add_attention(registrar);
  ops::add_binary(registrar);
  ops::add_classes(registrar);
  ops::add_collectives(registrar);
  ops::add_convolutions(registrar);
  ops::add_detection(registrar);
  ops::add_einsum(registrar);
  ops::add_elementwise(registrar);
  ops::add_indexing(registrar);
  ops::add_losses(registrar);
  ops::add_matmul(registrar);
  ops::add_movement(registrar);
  ops::add_norms(registrar);
  ops::add_optimizers(registrar);
  ops::add_patterns(registrar);
  ops::add_pools(registrar);
  ops::add_quantization(registrar);
  ops::add_quantized_products(registrar);
  ops::add_random(registrar);
  ops::add_recurrent(registrar);
  ops::add_reductions(registrar);
  ops::add_resize(registrar);
  ops::add_signal(registrar);
  ops::add_slices(registrar);
  ops::add_unary(registrar);
  ops::add_views(registrar);
}

}  // namespace

od_plugin_def standard_operators() {
  return plugin_def<add_all>("opdock", "The standard operators and spaces");
}

}  // namespace opdock
