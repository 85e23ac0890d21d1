// The C functions of gradients.
#include "core/api/boundary.hpp"
#include "core/eager/host_data.hpp"
#include "core/gradients/backward.hpp"
#include "core/gradients/tape.hpp"
#include "core/runtime/tracer.hpp"

using namespace opdock::core;

namespace {

std::vector<Tensor*> tensors_in(od_tensor* const* handles, int32_t count, const char* what) {
  std::vector<Tensor*> tensors;
  for (od_tensor* handle : given(handles, count, what)) tensors.push_back(&unwrap(handle));
  return tensors;
}

std::vector<Tensor*> upstream_in(od_tensor* const* handles, int32_t count) {
  std::vector<Tensor*> tensors;
  for (int32_t i = 0; handles != nullptr && i < count; ++i)
    tensors.push_back(static_cast<Tensor*>(handles[i]));
  return tensors;
}

bool keeps_record(uint32_t flags) {
  if ((flags & ~OD_KEEP_RECORD) != 0) opdock::fail(OD_INVALID_ARGUMENT, "unknown flags: ", flags);
  return flags != 0;
}

}  // namespace

void od_context_set_recording(od_context* context, int32_t recording) {
  if (context == nullptr) return;
  auto& own = *static_cast<Context*>(context);
  own.recording = recording != 0;
  if (own.recording && own.trace != nullptr) own.trace->note_recording();
}

int32_t od_context_recording(const od_context* context) {
  return context != nullptr && static_cast<const Context*>(context)->recording ? 1 : 0;
}

od_error* od_tensor_attach(od_context* context, od_tensor** tensor, od_grad_mode mode) {
  return entering(context, [&](Context& own) {
    TensorRef old = &unwrap(*given(tensor, "the tensor"));
    own_device(own, &old->device());
    if (wants_gradient(checked_mode(mode))) {
      if (!opdock::is_float(old->desc().dtype())) {
        opdock::fail(OD_WRONG_TYPE, "only floats have gradients, not ", old->desc().summary());
      }
      stop_tracing(own, "it attaches a tensor");
      old = &real(own, *old);
    }
    od_tensor_release(std::exchange(*tensor, attached(own.runtime(), old, mode).detach()));
  });
}

int32_t od_tensor_is_tracked(const od_tensor* tensor) {
  return tensor != nullptr && static_cast<const Tensor*>(tensor)->is_tracked() ? 1 : 0;
}

od_error* od_tensor_gradient(const od_tensor* tensor, od_tensor** gradient) {
  return guarded([&] {
    od_tensor*& slot = result_slot(gradient);
    const auto& own = *static_cast<const Tensor*>(given(tensor, "the tensor"));
    if (const Placeholder* placeholder = own.placeholder(); placeholder && placeholder->trace)
      placeholder->trace->abandon("it reads a gradient");
    slot = gradient_of(own).detach();
  });
}

od_error* od_tensor_set_gradient(od_context* context, const od_tensor* tensor,
                                 od_tensor* gradient) {
  return entering(context, [&](Context& own) {
    set_gradient(own, *static_cast<const Tensor*>(given(tensor, "the tensor")),
                 static_cast<Tensor*>(gradient));
  });
}

od_error* od_backward(od_context* context, od_tensor* const* outputs, od_tensor* const* upstream,
                      int32_t output_count, uint32_t flags) {
  return entering(context, [&](Context& own) {
    backward(own, tensors_in(outputs, output_count, "the outputs"),
             upstream_in(upstream, output_count), keeps_record(flags));
  });
}

od_error* od_gradients(od_context* context, od_tensor* const* outputs, od_tensor* const* upstream,
                       int32_t output_count, od_tensor* const* inputs, int32_t input_count,
                       uint32_t flags, od_tensor** gradients) {
  return entering(context, [&](Context& own) {
    given(gradients, input_count, "the places for the gradients");
    for (TensorRef& found : opdock::core::gradients(
             own, tensors_in(outputs, output_count, "the outputs"),
             upstream_in(upstream, output_count), tensors_in(inputs, input_count, "the inputs"),
             keeps_record(flags))) {
      *gradients++ = found.detach();
    }
  });
}
