#include "native/gradients.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "native/operands.hpp"
#include "opdock/cpp/gradient.hpp"

namespace opdock::python {
namespace {

using MaybeTensor = std::optional<Tensor>;

std::vector<Tensor> with_nulls(const std::vector<MaybeTensor>& tensors) {
  std::vector<Tensor> all(tensors.size());
  std::ranges::transform(tensors, all.begin(),
                         [](const MaybeTensor& tensor) { return tensor.value_or(Tensor()); });
  return all;
}

// A parameter's mode is its block's to keep.
void attach(nb::handle object, od_grad_mode mode) {
  if (!is_tensor(object)) fail(OD_WRONG_TYPE, "only a tensor can be attached");
  const TensorObject& own = as_tensor_object(object);
  const char* name = parameter_behind(own);
  if (name == nullptr) {
    return modify(object, [&](Tensor& tensor) { tensor.attach_grad(static_cast<GradMode>(mode)); });
  }
  Thread::current().check(od_block_attach(own.owner, name, mode));
  read_parameter_again(object);
}

void backward(const std::vector<Tensor>& outputs, const std::vector<MaybeTensor>& upstream,
              bool keep_record) {
  const std::vector<Tensor> seeds = with_nulls(upstream);
  const Tensors lent(outputs);
  if (seeds.size() != outputs.size()) {
    fail(OD_INVALID_ARGUMENT, "backward: there are ", outputs.size(), " outputs, but ",
         seeds.size(), " upstream gradients");
  }
  Thread& thread = Thread::current();
  thread.check(od_backward(thread.get(), lent.data(), Tensors(seeds).data(), lent.count(),
                           keep_record ? OD_KEEP_RECORD : 0));
}

}  // namespace

void add_gradients(nb::module_& module) {
  module.def("set_modes", [](bool recording, bool training) {
    const Thread& thread = Thread::current();
    nb::tuple old = nb::make_tuple(thread.recording(), thread.training());
    thread.set_recording(recording);
    thread.set_training(training);
    return old;
  });
  module.def("is_recording", [] { return Thread::current().recording(); });
  module.def("is_tracing", [] { return Thread::current().is_tracing(); });
  module.def("attach", attach);
  module.def("detach", [](const Tensor& x) { return in_runtime([&] { return x.detach(); }); });
  module.def("is_tracked", [](const Tensor& x) { return x.is_tracked(); });
  module.def("gradient", [](const Tensor& x) {
    Tensor gradient = in_runtime([&] { return x.grad(); });
    return gradient ? to_python(std::move(gradient)) : nb::none();
  });
  module.def(
      "set_gradient",
      [](const Tensor& x, const MaybeTensor& gradient) {
        in_runtime([&] { x.set_grad(gradient.value_or(Tensor())); });
      },
      nb::arg(), nb::arg().none());
  module.def("backward", backward, nb::arg(), nb::arg().none(), nb::arg());
  module.def(
      "gradients",
      [](const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
         const std::vector<MaybeTensor>& upstream, bool keep_record) {
        return in_runtime([&] { return grad(outputs, inputs, with_nulls(upstream), keep_record); });
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace opdock::python
