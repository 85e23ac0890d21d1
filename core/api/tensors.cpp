// The C functions of tensors and operator calls.
#include "core/api/boundary.hpp"
#include "core/call.hpp"
#include "core/host_data.hpp"

using namespace opdock::core;

namespace {

// The checked arguments of an operator call.
class Arguments {
 public:
  // `target`, if any, goes before `others`.
  Arguments(const od_operator* called, od_tensor* target, od_tensor* const* others, int32_t count,
            const od_value* values, int32_t value_count)
      : op(unwrap(called)),
        attributes(given(values, value_count, "the attributes")),
        tensors_(given(others, count, "the operands").size() + (target != nullptr ? 1 : 0)) {
    Tensor** next = &tensors_[0];
    if (target != nullptr) *next++ = &unwrap(target);
    for (int32_t i = 0; i < count; ++i) {
      if (others[i] == nullptr)
        opdock::fail(OD_INVALID_ARGUMENT, op.name, ": operand ", next - &tensors_[0], " is null");
      *next++ = static_cast<Tensor*>(others[i]);
    }
    if (!attributes.empty()) check_attributes(op, attributes);
  }

  Inputs inputs() const { return tensors_.span(); }

  const Operator& op;
  Attributes attributes;

 private:
  StackArray<Tensor*> tensors_;
};

template <class Make>
od_error* make_tensor(od_context* context, od_tensor** result, const Make& make) {
  return entering(context, [&](Context& own) {
    od_tensor*& slot = result_slot(result);
    slot = make(own).detach();
  });
}

}  // namespace

od_error* od_tensor_create(od_context* context, od_dtype dtype, int32_t rank, const int64_t* shape,
                           const void* data, od_tensor** tensor) {
  return make_tensor(context, tensor, [&](Context& own) {
    return create(own, dtype, given(shape, rank, "the extents"), data);
  });
}

od_error* od_tensor_scalar(od_context* context, const od_value* number, const od_tensor* like,
                           od_tensor** tensor) {
  return make_tensor(context, tensor, [&](Context& own) {
    return scalar(own, *given(number, "the number"), static_cast<const Tensor*>(like));
  });
}

od_error* od_tensor_wrap(od_context* context, const od_operand* memory,
                         void (*release)(void* state), void* state, od_tensor** tensor) {
  return make_tensor(context, tensor, [&](Context& own) {
    return wrap(own, *given(memory, "the memory"), release, state);
  });
}

void od_tensor_retain(od_tensor* tensor) {
  if (tensor != nullptr) intrusive_ptr_add_ref(static_cast<Tensor*>(tensor));
}

void od_tensor_release(od_tensor* tensor) {
  if (tensor != nullptr) intrusive_ptr_release(static_cast<Tensor*>(tensor));
}

const od_desc* od_tensor_desc(const od_tensor* tensor) {
  return tensor != nullptr ? static_cast<const Tensor*>(tensor)->operand().desc : nullptr;
}

uint64_t od_tensor_storage_id(const od_tensor* tensor) {
  return tensor != nullptr ? static_cast<const Tensor*>(tensor)->storage().id() : 0;
}

od_error* od_tensor_read(od_context* context, od_tensor* tensor, void* data, int64_t bytes) {
  return entering(context, [&](Context& own) {
    read(own, unwrap(tensor),
         given(static_cast<std::byte*>(data), bytes, "the bytes to read into"));
  });
}

od_error* od_tensor_expose(od_context* context, od_tensor* tensor, od_operand* memory) {
  return entering(context, [&](Context& own) {
    od_operand& slot = result_slot(memory);
    Storage& storage = unwrap(tensor).storage();
    // A transfer to a device may still be reading host memory.
    if (own_device(own, &unwrap(tensor).device()).is_host()) own.wait();
    wait_for(storage);
    storage.expose();
    slot = unwrap(tensor).operand();
  });
}

od_error* od_tensor_to(od_context* context, od_tensor* tensor, const od_device* device,
                       const char* layout, od_tensor** result) {
  return make_tensor(context, result, [&](Context& own) {
    return to(own, unwrap(tensor), device != nullptr ? &own_device(own, device) : nullptr, layout);
  });
}

od_error* od_call(od_context* context, const od_operator* op, od_tensor* const* inputs,
                  int32_t input_count, const od_value* attributes, int32_t attribute_count,
                  od_tensor** outputs, int32_t output_count) {
  return entering(context, [&](Context& own) {
    const Arguments arguments(op, nullptr, inputs, input_count, attributes, attribute_count);
    const StackArray<TensorRef, 1> results(given(outputs, output_count, "the outputs").size());
    call(own, arguments.op, arguments.inputs(), arguments.attributes, results.span());
    for (TensorRef& result : results.span()) *outputs++ = result.detach();
  });
}

od_error* od_call_into(od_context* context, const od_operator* op, od_tensor* const* inputs,
                       int32_t input_count, const od_value* attributes, int32_t attribute_count,
                       od_tensor* const* outputs, int32_t output_count) {
  return entering(context, [&](Context& own) {
    const Arguments arguments(op, nullptr, inputs, input_count, attributes, attribute_count);
    const StackArray<TensorRef, 1> targets(given(outputs, output_count, "the outputs").size());
    for (TensorRef& target : targets.span()) target = &unwrap(*outputs++);
    call_into(own, arguments.op, arguments.inputs(), arguments.attributes, targets.span());
  });
}

od_error* od_call_update(od_context* context, const od_operator* op, od_tensor** target,
                         od_tensor* const* others, int32_t other_count, const od_value* attributes,
                         int32_t attribute_count) {
  return entering(context, [&](Context& own) {
    const Arguments arguments(op, &unwrap(*given(target, "the target")), others, other_count,
                              attributes, attribute_count);
    TensorRef result = update(own, arguments.op, arguments.inputs(), arguments.attributes);
    od_tensor_release(std::exchange(*target, result.detach()));
  });
}
