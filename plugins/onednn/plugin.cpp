#include "onednn/kernels.hpp"

namespace opdock::onednn {
namespace {

// The runtime's cache of plans is bounded by bytes, and can be trimmed. oneDNN's own would keep
// each primitive alive after that, so it is turned off unless the host has chosen its size.
void leave_caching_to_the_runtime() {
  constexpr int kDefaultCapacity = 1024;
  if (dnnl::get_primitive_cache_capacity() == kDefaultCapacity)
    dnnl::set_primitive_cache_capacity(0);
}

void add_all(Registrar& registrar) {
  const dnnl::version_t& version = *dnnl::version();
  registrar.add_note(text("oneDNN ", version.major, '.', version.minor, '.', version.patch));
  leave_caching_to_the_runtime();
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  add_conv(registrar, engine);
  add_conv_transpose(registrar, engine);
  add_conv_weights(registrar, engine);
  add_matmul(registrar, engine);
  add_narrow_products(registrar, engine);
  add_pools(registrar, engine);
  add_reorder(registrar, engine);
  add_fusion(registrar, engine);
}

}  // namespace
}  // namespace opdock::onednn

OPDOCK_PLUGIN(opdock::onednn::add_all, "onednn",
              "Convolution, matrix products, average pooling and reorders from oneDNN")
