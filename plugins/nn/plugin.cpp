// The nn plugin: the standard blocks, with PyTorch's options, parameters and results.
#include "nn/layer.hpp"
#include "opdock/cpp/registrar.hpp"

namespace opdock::nn {
namespace {

void add_all(Registrar& registrar) {
  add_activations(registrar);
  add_attention(registrar);
  add_convolutions(registrar);
  add_dense_layers(registrar);
  add_norms(registrar);
  add_pools(registrar);
  add_recurrent_layers(registrar);
  add_structure(registrar);
  add_upsampling(registrar);
}

}  // namespace
}  // namespace opdock::nn

OPDOCK_PLUGIN(opdock::nn::add_all, "nn", "The standard blocks of neural networks")
