// The standard operators. They are written against the public ABI, like any plugin's.
#pragma once

#include "opdock/opdock.h"

namespace opdock {

class Registrar;

namespace ops {

void add_attention(Registrar& registrar);
void add_binary(Registrar& registrar);
void add_classes(Registrar& registrar);
void add_collectives(Registrar& registrar);
void add_convolutions(Registrar& registrar);
void add_detection(Registrar& registrar);
void add_einsum(Registrar& registrar);
void add_elementwise(Registrar& registrar);
void add_indexing(Registrar& registrar);
void add_losses(Registrar& registrar);
void add_matmul(Registrar& registrar);
void add_movement(Registrar& registrar);
void add_norms(Registrar& registrar);
void add_optimizers(Registrar& registrar);
void add_patterns(Registrar& registrar);
void add_pools(Registrar& registrar);
void add_quantization(Registrar& registrar);
void add_quantized_products(Registrar& registrar);
void add_random(Registrar& registrar);
void add_recurrent(Registrar& registrar);
void add_reductions(Registrar& registrar);
void add_signal(Registrar& registrar);
void add_slices(Registrar& registrar);
void add_unary(Registrar& registrar);
void add_views(Registrar& registrar);

}  // namespace ops

od_plugin_def standard_operators();

}  // namespace opdock
