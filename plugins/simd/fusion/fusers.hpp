// The fusers.
#pragma once

#include "common/matcher.hpp"

namespace opdock::simd {

void claim_chains(Fusion& fusion);
void claim_convolutions(Fusion& fusion);
void claim_line_sums(Fusion& fusion);
void claim_quantized_layers(Fusion& fusion);
void claim_transformer_layers(Fusion& fusion);

}  // namespace opdock::simd
