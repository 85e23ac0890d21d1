// What the layers share. Each is a block that takes one tensor and gives one.
#pragma once

#include "nn/parameter.hpp"
#include "opdock/cpp/elementwise.hpp"

namespace opdock {
class Registrar;
}

namespace opdock::nn {

// Registers the type "nn.NAME", which takes the options that are `valid`.
void add_type(Registrar& registrar, std::string_view name, Names valid,
              std::function<Block(const Options&)> make);

using Forward = std::function<Tensor(const Block& self, const Tensor& x)>;

Block layer(const Options& options, Forward forward,
            const std::vector<std::optional<Parameter>>& parameters = {});

// For a layer of several steps, so that 16-bit floats are rounded only once, by `narrowed`.
inline Tensor widened(const Tensor& x) {
  return x.dtype() == DType::kFloat64 ? x : cast(x, DType::kFloat32);
}
inline Tensor narrowed(const Tensor& y, const Tensor& x) {
  return is_float(x.dtype()) ? cast(y, x.dtype()) : y;
}

// `first`, `first` + 1, ..., up to the last axis of `x`.
Shape axes_from(int first, const Tensor& x);
// The extent of axis 1.
int64_t channels_of(const Tensor& x);
// A value for each channel of `x`, shaped to broadcast against it.
Tensor per_channel(const Tensor& values, const Tensor& x);

void add_activations(Registrar& registrar);
void add_convolutions(Registrar& registrar);
void add_dense_layers(Registrar& registrar);
void add_norms(Registrar& registrar);
void add_pools(Registrar& registrar);
void add_structure(Registrar& registrar);

}  // namespace opdock::nn
