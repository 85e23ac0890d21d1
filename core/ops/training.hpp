// The standard operators that only training needs.
#pragma once

namespace opdock {

class Registrar;

namespace ops {

void add_collectives(Registrar& registrar);
void add_losses(Registrar& registrar);
void add_optimizers(Registrar& registrar);

}  // namespace ops
}  // namespace opdock
