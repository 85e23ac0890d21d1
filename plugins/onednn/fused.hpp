// The operators that stand for a product and what follows it:
//
//   onednn.conv(x, weight[, bias])     onednn.conv_add(residual, x, weight[, bias])
//   onednn.matmul(a, b[, bias])        onednn.matmul_add(residual, a, b[, bias])
//
// They take the product's canonical attributes, its result's `shape`, and an `activation` that
// comes last. That is "relu" or none: oneDNN's others lose NaN.
#pragma once

#include "opdock/cpp/fusion.hpp"

namespace opdock::onednn {

void claim_products(Fusion& fusion);

}  // namespace opdock::onednn
