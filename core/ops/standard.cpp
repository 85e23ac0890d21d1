#include "core/ops/standard.hpp"

#include "opdock/cpp/registrar.hpp"

namespace opdock {
namespace {

void add_all(Registrar& registrar) {
  ops::add_elementwise(registrar);
  ops::add_linear(registrar);
  ops::add_movement(registrar);
  ops::add_reductions(registrar);
  ops::add_slices(registrar);
  ops::add_views(registrar);
}

}  // namespace

od_plugin_def standard_operators() {
  return plugin_def<add_all>("opdock", "The standard operators");
}

}  // namespace opdock
