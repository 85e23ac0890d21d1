// The layers of networks: float32 convolutions, with what comes before and after them.
//
// simd.conv takes x, the weights, then optionally a bias, then optionally a scale and a shift for
// each channel of x, which a relu follows. simd.conv_add takes a residual before all of those.
// With `prelu`, its slope comes last: one for all filters, or one for each.
#pragma once

#include "opdock/cpp/fusion.hpp"

namespace opdock::simd {

void add_layers(Registrar& registrar);

namespace layers {

void add_panel_conv(Registrar& registrar, const char* op);
void add_slab_conv(Registrar& registrar, const char* op);
void add_winograd(Registrar& registrar, const char* op);
void add_weight_gradient(Registrar& registrar);
void claim_layers(Fusion& fusion);

}  // namespace layers
}  // namespace opdock::simd
