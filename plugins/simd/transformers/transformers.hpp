// The layers of transformers, in float32. Each has a tail: elementwise `steps` that run on its rows
// while those are in the cache. The operands of the steps come last.
//
//   simd.dense(x, weight, ...)    tail(x @ weight)
//   simd.attention(q, k, v, ...)  softmax(tail(q @ k)) @ v
//   simd.norm(x, ...)             tail(x, standardized over its axes from `first_axis` on)
#pragma once

#include "opdock/cpp/fusion.hpp"

namespace opdock::simd {
namespace transformers {

void add_attention(Registrar& registrar);
void add_dense(Registrar& registrar);
void add_norm(Registrar& registrar);
void claim_layers(Fusion& fusion);

}  // namespace transformers

inline void add_transformer_layers(Registrar& registrar) {
  transformers::add_attention(registrar);
  transformers::add_dense(registrar);
  transformers::add_norm(registrar);
  add_fuser(registrar, "transformers", transformers::claim_layers);
}

}  // namespace opdock::simd
