// The oracle: every primitive, for every dtype and layout, in loops that are easy to check. It
// shares no loop with the backends that are compared with it.
#include "opdock/cpp/registrar.hpp"
#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

void add_all(Registrar& registrar) {
  add_detection(registrar);
  add_elementwise(registrar);
  add_fourier(registrar);
  add_indexing(registrar);
  add_movement(registrar);
  add_quantized(registrar);
  add_random(registrar);
  add_recurrent(registrar);
  add_reductions(registrar);
  add_matmul(registrar);
  add_windows(registrar);
}

}  // namespace
}  // namespace opdock::reference

OPDOCK_PLUGIN(opdock::reference::add_all, "reference",
              "Every primitive, dtype and layout, in plain loops", OD_PLUGIN_FALLBACK)
