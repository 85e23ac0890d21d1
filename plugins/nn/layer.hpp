// What the layers share. Each is a block that takes one tensor and gives one.
#pragma once

#include "common/steps.hpp"
#include "nn/parameter.hpp"

namespace opdock {
class Registrar;
}

namespace opdock::nn {

using common::axes_from;
using common::widened;

// Registers the type "nn.NAME", which takes the options that are `valid`.
void add_type(Registrar& registrar, std::string_view name, Names valid,
              std::function<Block(const Options&)> make);

using Forward = std::function<Tensor(const Block& self, const Tensor& x)>;

Block layer(const Options& options, Forward forward,
            const std::vector<std::optional<Parameter>>& parameters = {});

// Undoes `widened(x)`.
inline Tensor narrowed(const Tensor& y, const Tensor& x) {
  return is_float(x.dtype()) ? cast(y, x.dtype()) : y;
}

// The extent of axis 1.
int64_t channels_of(const Tensor& x);
// Refuses other channels than those `expected`, unless that is OD_UNKNOWN.
void check_channels(const Tensor& x, int64_t expected);
// A value for each channel of `x`, shaped to broadcast against it.
Tensor per_channel(const Tensor& values, const Tensor& x);

void add_activations(Registrar& registrar);
void add_convolutions(Registrar& registrar);
void add_dense_layers(Registrar& registrar);
void add_norms(Registrar& registrar);
void add_pools(Registrar& registrar);
void add_structure(Registrar& registrar);

}  // namespace opdock::nn
