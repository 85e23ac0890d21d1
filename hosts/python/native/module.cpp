// opdock._native: a thin host over the C ABI. The package's Python files give it its manners.
#include <pthread.h>

#include "native/block.hpp"
#include "native/definition.hpp"
#include "native/exchange.hpp"
#include "native/gradients.hpp"
#include "native/loader.hpp"
#include "native/operator.hpp"
#include "native/runtime.hpp"
#include "native/stream.hpp"
#include "native/trainer.hpp"

using namespace opdock::python;

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  module.attr("__version__") = OPDOCK_VERSION;
  // Its types live as long as the process, and so do their methods.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*state*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const opdock::Error& error) {
      raise(error);
    }
  });
  // A daemon thread must not be in a kernel when the libraries' static objects go.
  Py_AtExit(Thread::wait_for_others);
  pthread_atfork(nullptr, nullptr, Thread::become_main);

  add_tensor_type(module);
  add_operator_type(module);
  add_block_type(module);
  add_trainer_type(module);
  add_stream_type(module);
  add_operands(module);
  add_exchange(module);
  add_loader(module);
  add_runtime(module);
  add_gradients(module);
  add_definitions(module);
}
