#include "core/eager/host_data.hpp"

#include "core/eager/call.hpp"
#include "core/eager/launch.hpp"
#include "opdock/cpp/call.hpp"
#include "opdock/cpp/half.hpp"
#include "registry/route.hpp"

namespace opdock::core {
namespace {

using registry::Origin;

DType scalar_dtype(const od_value& number, DType like) {
  if (number.kind == OD_FLOAT) return is_float(like) ? like : DType::kFloat32;
  return number.kind == OD_INT && like == DType::kBool ? DType::kInt64 : like;
}

bool holds(DType integer, int64_t value) {
  const int64_t bits = 8 * size_of(integer);
  if (is_unsigned_integer(integer)) return value >= 0 && (bits == 64 || value >> bits == 0);
  return value >> (bits - 1) == 0 || value >> (bits - 1) == -1;
}

// The element, in the low bytes.
uint64_t encode(const od_value& number, DType dtype) {
  const int64_t integer =
      number.kind == OD_FLAG ? int64_t{number.as.integer != 0} : number.as.integer;
  const double real = number.kind == OD_FLOAT ? number.as.real : static_cast<double>(integer);
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(real);
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(real));
  if (dtype == DType::kFloat16) return to_float16(static_cast<float>(real));
  if (dtype == DType::kBFloat16) return to_bfloat16(static_cast<float>(real));
  if (is_integer(dtype) && !holds(dtype, integer)) {
    fail(OD_OUT_OF_RANGE, "the number ", integer, " does not fit ", name_of(dtype));
  }
  return integer;
}

// A transfer carries a view's gaps along, so those are squeezed out first where a kernel can.
TensorRef compacted(Context& context, Tensor& tensor) {
  const Descriptor& desc = tensor.desc();
  if (desc.is_dense()) return &tensor;
  const DescriptorRef dense = registry::dense_like(desc, desc.dtype(), desc.device()->processor());
  if (!desc.is_opaque() && desc.span_bytes() <= dense->span_bytes()) return &tensor;
  Tensor* input = &tensor;
  const Descriptor* required = dense.get();
  Request request(*context.runtime().ops().copy, {&input, 1}, {}, {}, Origin::kReadout);
  request.call.outputs = {&required, 1};
  const SelectionRef selection =
      desc.is_opaque() ? context.select(request.call) : context.select_if_any(request.call);
  if (!selection) return &tensor;
  TensorRef result;
  run_selection(context, selection, {&input, 1}, {&result, 1});
  return result;
}

TensorRef moved(Context& context, Tensor& tensor, const Device& device) {
  if (&tensor.device() == &device) return &tensor;
  const bool from_host = tensor.device().is_host();
  if (from_host && device.is_host()) {
    TensorRef result =
        context.allocate(registry::dense_like(tensor.desc(), tensor.desc().dtype(), &device));
    copy_into(context, tensor, result, Origin::kReadout);
    return result;
  }
  const TensorRef source = from_host || device.is_host() ? compacted(context, tensor)
                                                         : moved(context, tensor, *device.cpu);
  return transferred(context, *source, device);
}

}  // namespace

const Device& own_device(const Context& context, const od_device* device) {
  const auto* own = static_cast<const Device*>(given(device, "the device"));
  if (own->cpu != &context.runtime().cpu()) {
    fail(OD_INVALID_ARGUMENT, "the tensor or device belongs to another runtime");
  }
  return *own;
}

DescriptorRef adopt(const od_desc* foreign, const Device& device) {
  DescriptorRef desc = make_ref<const Descriptor>(foreign, &device);
  if (desc->is_dynamic())
    fail(OD_INVALID_ARGUMENT, "shape ", desc->shape(), " has a negative extent");
  return desc->has_layout() ? desc : Descriptor::make(Desc::plain(*desc), &device);
}

DescriptorRef plain_descriptor(od_dtype dtype, Ints shape, const Device& device) {
  auto foreign = sized<od_desc>();
  foreign.dtype = dtype;
  foreign.rank = static_cast<int32_t>(shape.size());
  foreign.shape = shape.data();
  return adopt(&foreign, device);
}

TensorRef create(Context& context, const DescriptorRef& desc,
                 const std::function<void(std::span<std::byte>)>& fill) {
  TensorRef tensor = context.allocate(context.intern(desc));
  const std::span<std::byte> bytes(tensor->data(), desc->bytes());
  context.announce_copy(desc->bytes());
  fill(bytes);
  if (desc->dtype() == DType::kBool) {  // kernels rely on 0 and 1
    for (std::byte& byte : bytes) byte = std::byte{byte != std::byte{0}};
  }
  tensor->storage().mark_constant();
  tensor->storage().mark_unused();
  return tensor;
}

TensorRef create(Context& context, od_dtype dtype, Ints shape, const void* data) {
  return create(context, plain_descriptor(dtype, shape, context.runtime().cpu()),
                [data](std::span<std::byte> bytes) {
                  data != nullptr ? std::memcpy(bytes.data(), data, bytes.size())
                                  : std::memset(bytes.data(), 0, bytes.size());
                });
}

TensorRef scalar(Context& context, const od_value& number, const Tensor* like) {
  if (number.kind != OD_FLAG && number.kind != OD_INT && number.kind != OD_FLOAT) {
    fail(OD_WRONG_TYPE, "a scalar is made from a number, not from ",
         Value::name_of_kind(number.kind));
  }
  static_assert(std::endian::native == std::endian::little);
  const DType dtype = scalar_dtype(number, like != nullptr ? like->desc().dtype() : DType::kBool);
  const uint64_t bits = encode(number, dtype);
  TensorRef tensor = create(context, raw(dtype), {}, &bits);
  if (like == nullptr || like->device().is_host()) return tensor;
  return transferred(context, *tensor, own_device(context, &like->device()));
}

TensorRef wrap(Context& context, const od_operand& memory, void (*release)(void*), void* state) {
  const od_desc foreign = registry::read_sized(memory.desc, "the descriptor");
  const Device& device =
      foreign.device != nullptr ? own_device(context, foreign.device) : context.runtime().cpu();
  const DescriptorRef desc = context.intern(adopt(&foreign, device));
  if (device.is_host() && !desc->is_empty()) {
    const auto address =
        reinterpret_cast<uintptr_t>(given(memory.buffer, "the memory")) + memory.offset;
    if (address % size_of(desc->dtype()) != 0) {
      fail(OD_INVALID_ARGUMENT, "the memory is not aligned for ", name_of(desc->dtype()));
    }
  }
  TensorRef tensor =
      make_ref<Tensor>(desc, Storage::wrap(context.runtime(), memory.buffer), memory.offset);
  if (device.has_queues()) context.queue(device).mark_written(tensor->storage());
  if (release != nullptr) {
    Annex& annex = tensor->storage().annex();
    annex.release = release;
    annex.release_state = state;
  }
  return tensor;
}

void read(Context& context, Tensor& tensor, std::span<std::byte> target) {
  const Device& cpu = *own_device(context, &tensor.device()).cpu;
  if (std::ssize(target) != tensor.desc().bytes()) {
    fail(OD_INVALID_ARGUMENT, tensor.desc().summary(), " has ", tensor.desc().bytes(),
         " bytes, but there is room for ", target.size());
  }
  if (target.empty()) return;
  context.announce_copy(std::ssize(target));
  const DescriptorRef plain = Descriptor::make(Desc::plain(tensor.desc()), &cpu);
  const TensorRef outside =
      make_ref<Tensor>(plain, Storage::wrap(context.runtime(), target.data()), 0);
  if (!tensor.device().is_host() && plain->same_format(tensor.desc())) {
    return transfer(context, tensor, *outside);
  }
  TensorRef source = tensor.device().is_host() ? &tensor : moved(context, tensor, cpu);
  if (!plain->same_format(source->desc())) {
    const bool aligned = reinterpret_cast<uintptr_t>(target.data()) % size_of(plain->dtype()) == 0;
    const TensorRef reordered = aligned ? outside : context.allocate(plain);
    copy_into(context, *source, reordered, Origin::kReadout);
    source = reordered;
  }
  if (source != outside) std::memmove(target.data(), source->data(), target.size());
}

TensorRef to(Context& context, Tensor& tensor, const Device* device, const char* layout) {
  own_device(context, &tensor.device());
  const auto relaid = [&](Tensor& source) -> TensorRef {
    if (layout == nullptr || source.desc().is_dense(Layout::parse(layout, source.desc().rank()))) {
      return &source;
    }
    const od_value attribute = Attribute("layout", layout);
    return call_eagerly(context, *context.runtime().ops().copy, source, {&attribute, 1});
  };
  const Device& target = device != nullptr ? *device : tensor.device();
  // The host has every conversion, so the layout changes on its side of a transfer.
  TensorRef result = target.is_host() && !tensor.device().is_host()
                         ? relaid(*moved(context, tensor, layout != nullptr ? *target.cpu : target))
                         : relaid(tensor);
  result = moved(context, *result, target);
  if (tensor.storage().is_constant()) result->storage().mark_constant();
  return result;
}

}  // namespace opdock::core
