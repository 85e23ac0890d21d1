// What the layers share. Most are blocks that take one tensor and give one.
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

// A call's arguments, by position or by name, for a layer that takes more than one tensor. Those
// that are left out are none; the first `required` must be tensors.
std::vector<Value> bound_arguments(const Value& arguments, const Names& names, size_t required);

// In training mode, zeroes each element with probability `p`, and scales up the others.
Tensor dropped_out(const Tensor& x, double p);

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
void add_attention(Registrar& registrar);
void add_convolutions(Registrar& registrar);
void add_dense_layers(Registrar& registrar);
void add_norms(Registrar& registrar);
void add_pools(Registrar& registrar);
void add_recurrent_layers(Registrar& registrar);
void add_structure(Registrar& registrar);
void add_upsampling(Registrar& registrar);

}  // namespace opdock::nn
