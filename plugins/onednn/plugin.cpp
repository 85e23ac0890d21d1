#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

void add_all(Registrar& registrar) {
  const dnnl::version_t& version = *dnnl::version();
  registrar.add_note(text("oneDNN ", version.major, '.', version.minor, '.', version.patch));
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  add_conv(registrar, engine);
  add_conv_transpose(registrar, engine);
  add_conv_weights(registrar, engine);
  add_matmul(registrar, engine);
  add_norms(registrar, engine);
  add_pools(registrar, engine);
  add_reorder(registrar, engine);
  add_fusion(registrar, engine);
}

}  // namespace
}  // namespace opdock::onednn

OPDOCK_PLUGIN(opdock::onednn::add_all, "onednn",
              "Convolution, matrix products, pooling, batch norm and reorders from oneDNN")
