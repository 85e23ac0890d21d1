// The operators that stand for a product and what follows it:
//
//   onednn.conv(x, weight[, bias])     onednn.conv_add(residual, x, weight[, bias])
//   onednn.matmul(a, b[, bias])        onednn.matmul_add(residual, a, b[, bias])
//
// They take the product's canonical attributes, its result's `shape`, and an `activation` that
// comes last.
#pragma once

#include "onednn/compat.hpp"
#include "opdock/cpp/fusion.hpp"

namespace opdock::onednn {

// `undef` for an operator that cannot be one.
dnnl::algorithm activation_of(std::string_view op);

void claim_products(Fusion& fusion);

}  // namespace opdock::onednn
