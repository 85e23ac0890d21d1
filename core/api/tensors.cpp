// The C functions of tensors and operator calls.
#include "core/api/boundary.hpp"
#include "core/api/sized_attributes.hpp"
#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/eager/quick_call.hpp"
#include "core/eager/sharing.hpp"
#include "core/gradients/host_call.hpp"
#include "core/runtime/tracer.hpp"

using namespace opdock::core;

namespace {

// The checked arguments of an operator call.
class Arguments {
 public:
  Arguments(Context& context, const od_operator* called, od_tensor* const* inputs, int32_t count,
            const od_value* values, int32_t value_count, int32_t first_index = 0)
      : op(unwrap(called)),
        attributes(given(values, value_count, "the attributes")),
        tensors_(given(inputs, count, "the operands").size()) {
    for (int32_t i = 0; i < count; ++i) {
      if (inputs[i] == nullptr)
        opdock::fail(OD_INVALID_ARGUMENT, op.name, ": operand ", first_index + i, " is null");
      tensors_[i] = static_cast<Tensor*>(inputs[i]);
    }
    if (attributes.empty()) return;
    if (std::ranges::any_of(attributes, is_sized)) [[unlikely]]
      attributes = sized_.emplace(context, attributes).plain();
    check_attributes(op, attributes);
  }

  Inputs inputs() const { return tensors_.span(); }
  Inputs real_inputs(Context& context) const {
    for (Tensor*& tensor : tensors_.span()) tensor = &real(context, *tensor);
    return tensors_.span();
  }

  const Operator& op;
  Attributes attributes;

 private:
  StackArray<Tensor*> tensors_;
  std::optional<SizedAttributes> sized_;
};

// The caller's references, which go back to it whatever happens.
class Targets : public StackArray<TensorRef, 3> {
 public:
  Targets(od_tensor** handles, int32_t count)
      : StackArray(given(handles, count, "the targets").size()), handles_(handles) {
    if (count == 0) opdock::fail(OD_INVALID_ARGUMENT, "an update needs a target");
    for (int32_t i = 0; i < count; ++i) given(handles[i], "a target");
    for (int32_t i = 0; i < count; ++i) (*this)[i] = {static_cast<Tensor*>(handles[i]), false};
  }
  ~Targets() {
    for (TensorRef& target : span()) *handles_++ = target.detach();
  }

 private:
  od_tensor** handles_;
};

template <class Make>
od_error* make_tensor(od_context* context, od_tensor** result, const Make& make) {
  return entering(context, [&](Context& own) {
    od_tensor*& slot = result_slot(result);
    slot = make(own).detach();
  });
}

const Tensor& addressed(Context& context, od_tensor* tensor) {
  stop_tracing(context, "it takes the address of a tensor");
  return real(context, unwrap(tensor));
}

const Tensor& expose(Context& context, const Tensor& tensor) {
  // A transfer to a device may still be reading host memory.
  if (own_device(context, &tensor.device()).is_host()) context.wait();
  if (!tensor.device().is_host()) context.announce_long_work();
  wait_for(tensor.storage());
  tensor.storage().expose();
  if (tensor.storage().is_planned_on()) context.runtime().raise_block_epoch();
  return tensor;
}

[[gnu::noinline]] void any_call(Context& own, const od_operator* op, od_tensor* const* inputs,
                                int32_t input_count, const od_value* attributes,
                                int32_t attribute_count, od_tensor** outputs,
                                int32_t output_count) {
  const Arguments arguments(own, op, inputs, input_count, attributes, attribute_count);
  const StackArray<TensorRef, 1> results(given(outputs, output_count, "the outputs").size());
  call_or_record(own, arguments.op, arguments.inputs(), arguments.attributes, results.span());
  for (TensorRef& result : results.span()) *outputs++ = result.detach();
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
    stop_tracing(own, "it wraps the host's memory");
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
  const auto* own = static_cast<const Tensor*>(tensor);
  if (own == nullptr) return nullptr;
  if (Placeholder* state = own->placeholder())
    state->was_described.store(true, std::memory_order_relaxed);
  return own->raw_desc();
}

const od_desc* od_tensor_outline(const od_tensor* tensor) {
  const auto* own = static_cast<const Tensor*>(tensor);
  if (own == nullptr) return nullptr;
  const Placeholder* state = own->placeholder();
  return state != nullptr && state->varies && state->trace != nullptr ? &state->outline
                                                                      : own->raw_desc();
}

uint64_t od_tensor_storage_id(const od_tensor* tensor) {
  const auto* own = static_cast<const Tensor*>(tensor);
  if (own != nullptr && own->placeholder() != nullptr) own = own->placeholder()->value.get();
  return own != nullptr ? own->storage().id() : 0;
}

od_error* od_tensor_read(od_context* context, od_tensor* tensor, void* data, int64_t bytes) {
  return entering(context, [&](Context& own) {
    const TensorRef source =
        own.trace != nullptr ? own.trace->read(unwrap(tensor)) : &real(own, unwrap(tensor));
    read(own, *source, given(static_cast<std::byte*>(data), bytes, "the bytes to read into"));
  });
}

od_error* od_tensor_expose(od_context* context, od_tensor* tensor, od_operand* memory) {
  return entering(context, [&](Context& own) {
    od_operand& slot = result_slot(memory);
    slot = expose(own, addressed(own, tensor)).operand();
  });
}

od_error* od_tensor_share(od_context* context, od_tensor* tensor, int32_t* file, int64_t* offset) {
  return entering(context, [&](Context& own) {
    const auto slots = std::tie(result_slot(file), result_slot(offset));
    const Tensor& shared = addressed(own, tensor);
    auto [handle, start] = share(own, shared);
    expose(own, shared);
    std::get<0>(slots) = handle.release();
    std::get<1>(slots) = start;
  });
}

od_error* od_tensor_map(od_context* context, const od_desc* desc, int32_t file, int64_t offset,
                        od_tensor** tensor) {
  return make_tensor(context, tensor, [&](Context& own) {
    stop_tracing(own, "it maps another process's memory");
    return map_shared(own, desc, file, offset);
  });
}

od_error* od_tensor_to(od_context* context, od_tensor* tensor, const od_device* device,
                       const char* layout, od_tensor** result) {
  return make_tensor(context, result, [&](Context& own) {
    const Device* target = device != nullptr ? &own_device(own, device) : nullptr;
    return convert_or_record(own, unwrap(tensor), target, layout);
  });
}

od_error* od_call(od_context* context, const od_operator* op, od_tensor* const* inputs,
                  int32_t input_count, const od_value* attributes, int32_t attribute_count,
                  od_tensor** outputs, int32_t output_count) {
  return entering(context, [&](Context& own) {
    if (attribute_count == 0 && output_count == 1 && outputs != nullptr && inputs != nullptr) {
      TensorRef result = input_count == 2   ? quick_call<2>(own, unwrap(op), inputs)
                         : input_count == 1 ? quick_call<1>(own, unwrap(op), inputs)
                                            : nullptr;
      if (result) {
        *outputs = result.detach();
        return;
      }
    }
    any_call(own, op, inputs, input_count, attributes, attribute_count, outputs, output_count);
  });
}

od_error* od_call_result_count(od_context* context, const od_operator* op, od_tensor* const* inputs,
                               int32_t input_count, const od_value* attributes,
                               int32_t attribute_count, int32_t* count) {
  return entering(context, [&](Context& own) {
    int32_t& slot = result_slot(count);
    const Arguments arguments(own, op, inputs, input_count, attributes, attribute_count);
    Few<const Descriptor*> descs;  // not a Request, which reads storage that placeholders lack
    for (const Tensor* input : arguments.inputs()) descs.push_back(&input->desc());
    const Call call{&arguments.op, span_of(descs), arguments.attributes};
    const opdock::registry::Inference inference(od_get_api(), call, own.runtime().cpu(),
                                                own.dispatcher().machine());
    slot = static_cast<int32_t>(inference.results().size());
  });
}

od_error* od_call_into(od_context* context, const od_operator* op, od_tensor* const* inputs,
                       int32_t input_count, const od_value* attributes, int32_t attribute_count,
                       od_tensor* const* outputs, int32_t output_count) {
  return entering(context, [&](Context& own) {
    const Arguments arguments(own, op, inputs, input_count, attributes, attribute_count);
    const StackArray<TensorRef, 1> targets(given(outputs, output_count, "the outputs").size());
    if (own.recording && std::ranges::any_of(arguments.inputs(), &Tensor::is_tracked)) {
      opdock::fail(OD_INVALID_ARGUMENT, arguments.op.name,
                   ": a result in the host's memory cannot be recorded; detach the operands");
    }
    stop_tracing(own, "it writes into the host's memory");
    for (TensorRef& target : targets.span()) target = &real(own, unwrap(*outputs++));
    call_into(own, arguments.op, arguments.real_inputs(own), arguments.attributes, targets.span());
  });
}

od_error* od_call_update(od_context* context, const od_operator* op, od_tensor** targets,
                         int32_t target_count, od_tensor* const* others, int32_t other_count,
                         const od_value* attributes, int32_t attribute_count) {
  return entering(context, [&](Context& own) {
    const Arguments arguments(own, op, others, other_count, attributes, attribute_count,
                              target_count);
    const Targets taken(targets, target_count);
    update_or_record(own, arguments.op, taken.span(), arguments.inputs(), arguments.attributes);
  });
}
