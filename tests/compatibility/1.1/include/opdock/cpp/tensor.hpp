// Tensors. They are values: copying one is cheap, and nothing done to a copy shows in the original.
#pragma once

#include "opdock/cpp/context.hpp"
#include "opdock/cpp/desc.hpp"
#include "opdock/cpp/handle.hpp"
#include "opdock/cpp/size.hpp"

namespace opdock {

// A list of integers as an argument: one integer, a braced list, a vector or a span. It borrows.
class IntList {
 public:
  IntList() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  IntList(int64_t single) : single_(single), size_(1) {}
  IntList(Ints list) : data_(list.data()), size_(list.size()) {}
  IntList(const Shape& list) : IntList(Ints(list)) {}
  IntList(std::initializer_list<int64_t> list) : IntList(Ints(list.begin(), list.size())) {}
  // NOLINTEND(google-explicit-constructor)

  Ints span() const { return {data_ != nullptr ? data_ : &single_, size_}; }

 private:
  const int64_t* data_ = nullptr;
  int64_t single_ = 0;
  size_t size_ = 0;
};

// See od_grad_mode.
enum class GradMode : od_grad_mode {
  kNone = OD_GRAD_NONE,
  kReplace = OD_GRAD_REPLACE,
  kAccumulate = OD_GRAD_ACCUMULATE,
  kNever = OD_GRAD_NEVER,
};

class Tensor : public detail::Handle<od_tensor, &od_api::tensor_retain, &od_api::tensor_release> {
 public:
  using Handle::Handle;

  // Adds a reference, where the constructor takes one over.
  static Tensor retained(const od_api* api, od_tensor* tensor) {
    api->tensor_retain(tensor);
    return {api, tensor};
  }

  // Calls make(api, context, &tensor) in the current context.
  template <class Make>
  static Tensor made_by(Make&& make) {
    const ContextScope& context = ContextScope::current();
    od_tensor* tensor = nullptr;
    check(context.api(), make(context.api(), context.get(), &tensor));
    return {context.api(), tensor};
  }

  // In a trace, this and all that gives a plain extent tie the trace to those extents.
  DescView desc() const { return table()->tensor_desc(get()); }
  // See od_tensor_outline.
  DescView outline() const {
    return table()->abi_version > 1 ? api()->tensor_outline(get()) : desc();
  }
  Shape shape() const { return {desc().shape().begin(), desc().shape().end()}; }
  int rank() const { return outline().rank(); }
  // A negative axis counts from the end.
  Size size(int axis) const {
    const DescView known = outline();
    if (axis < -known.rank() || axis >= known.rank()) {
      fail(OD_OUT_OF_RANGE, "shape ", desc().shape(), " has no axis ", axis);
    }
    if (axis < 0) axis += known.rank();
    Size traced = known.extent(axis);
    if (traced.example == OD_UNKNOWN)
      check(api(), api()->tensor_size(ContextScope::current().get(), get(), axis, &traced));
    return traced;
  }
  Sizes sizes() const {
    Sizes all(rank());
    for (int axis = 0; axis < std::ssize(all); ++axis) all[axis] = size(axis);
    return all;
  }
  int64_t extent(int axis) const {
    // Without a context, as on another thread, only the whole descriptor can be read.
    if (ContextScope::current_if_any() == nullptr && axis >= -rank() && axis < rank())
      return desc().extent(axis < 0 ? axis + rank() : axis);
    return size(axis).value();
  }
  int64_t elements() const { return desc().elements(); }
  DType dtype() const { return outline().dtype(); }
  std::string device() const { return outline().device()->name; }
  bool is_on_host() const { return (outline().device()->flags & OD_DEVICE_HOST) != 0; }
  std::string layout() const { return desc().tag(); }
  uint64_t storage_id() const { return *this ? api()->tensor_storage_id(get()) : 0; }

  Tensor to_layout(const std::string& tag) const { return to(nullptr, tag.c_str()); }
  Tensor to_device(const std::string& name) const {
    return to(ContextScope::current().device(name), nullptr);
  }

  // Copies the elements out in plain order; `target` must be exactly their size.
  void read(std::span<std::byte> target) const {
    const ContextScope& context = ContextScope::current();
    check(context.api(), context.api()->tensor_read(context.get(), get(), target.data(),
                                                    static_cast<int64_t>(target.size())));
  }

  template <class T>
  std::vector<T> to_vector() const {
    if (dtype() != dtype_of<T>()) {
      fail(OD_WRONG_TYPE, "the tensor is ", name_of(dtype()), ", not ", name_of(dtype_of<T>()));
    }
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(elements());
    read(std::as_writable_bytes(std::span(values)));
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  template <class T>
  T item() const {
    if (elements() != 1) fail(OD_INVALID_ARGUMENT, "shape ", desc().shape(), " is not one element");
    return to_vector<T>()[0];
  }

  // See od_tensor_read_sizes.
  Sizes to_sizes() const {
    Sizes all(product_of(sizes()).value());
    check(api(), api()->tensor_read_sizes(ContextScope::current().get(), get(), all.data(),
                                          std::ssize(all)));
    return all;
  }
  // See od_tensor_is_readable.
  bool is_readable() const {
    return table()->tensor_is_readable(ContextScope::current().get(), get()) != 0;
  }

  // See od_tensor_attach. Copies that are made from now on share the gradient.
  Tensor& attach_grad(GradMode mode = GradMode::kReplace) {
    const ContextScope& context = ContextScope::current();
    check(context.api(),
          context.api()->tensor_attach(context.get(), slot(), static_cast<od_grad_mode>(mode)));
    return *this;
  }
  Tensor detach() const { return std::move(Tensor(*this).attach_grad(GradMode::kNone)); }
  bool is_tracked() const { return *this && api()->tensor_is_tracked(get()) != 0; }
  // Null until a backward has reached it.
  Tensor grad() const {
    return made_by([&](const od_api* api, od_context* /*context*/, od_tensor** result) {
      return api->tensor_gradient(get(), result);
    });
  }
  void set_grad(const Tensor& gradient) const {
    const ContextScope& context = ContextScope::current();
    check(context.api(), context.api()->tensor_set_gradient(context.get(), get(), gradient.get()));
  }
  // See od_backward.
  void backward() const { backward(Tensor()); }
  void backward(const Tensor& upstream, bool keep_record = false) const {
    const ContextScope& context = ContextScope::current();
    od_tensor* output = get();
    od_tensor* seed = upstream.get();
    check(context.api(), context.api()->backward(context.get(), &output, &seed, 1,
                                                 keep_record ? OD_KEEP_RECORD : 0));
  }

  // See od_tensor_expose.
  od_operand expose() const {
    const ContextScope& context = ContextScope::current();
    od_operand memory{};
    check(context.api(), context.api()->tensor_expose(context.get(), get(), &memory));
    return memory;
  }

  // See od_tensor_share. The caller closes the file.
  struct SharedMemory {
    int32_t file = -1;
    int64_t offset = 0;
  };
  SharedMemory share_memory() const {
    const ContextScope& context = ContextScope::current();
    SharedMemory memory;
    check(context.api(),
          context.api()->tensor_share(context.get(), get(), &memory.file, &memory.offset));
    return memory;
  }

 private:
  const od_api* table() const {
    if (!*this) fail(OD_INVALID_ARGUMENT, "the tensor is null");
    return api();
  }

  Tensor to(const od_device* device, const char* tag) const {
    return made_by([&](const od_api* api, od_context* context, od_tensor** result) {
      return api->tensor_to(context, get(), device, tag, result);
    });
  }
};

// Copies plain data.
inline Tensor array(DType dtype, const IntList& shape, const void* data) {
  return Tensor::made_by([&](const od_api* api, od_context* context, od_tensor** result) {
    return api->tensor_create(context, raw(dtype), static_cast<int32_t>(shape.span().size()),
                              shape.span().data(), data, result);
  });
}

template <class T>
Tensor array(const std::vector<T>& values, const IntList& shape) {
  if (std::ssize(values) != element_count(shape.span())) {
    fail(OD_INVALID_ARGUMENT, "array: ", values.size(), " values do not fill shape ", shape.span());
  }
  if constexpr (std::is_same_v<T, bool>) {
    return array(DType::kBool, shape, std::vector<uint8_t>(values.begin(), values.end()).data());
  } else {
    return array(dtype_of<T>(), shape, values.data());
  }
}

template <class T>
Tensor array(const std::vector<T>& values) {
  return array(values, std::ssize(values));
}

inline Tensor zeros(const IntList& shape, DType dtype = DType::kFloat32) {
  return array(dtype, shape, nullptr);
}

// A number as an operand beside `like`; see od_tensor_scalar.
template <class Number>
requires std::is_arithmetic_v<Number> Tensor scalar(Number number, const Tensor& like = {}) {
  od_value value{};
  // The upper half of uint64 has no int64.
  if (std::is_floating_point_v<Number> || (number > 0 && static_cast<int64_t>(number) < 0)) {
    value.kind = OD_FLOAT;
    value.as.real = static_cast<double>(number);
  } else {
    value.kind = std::is_same_v<Number, bool> ? OD_FLAG : OD_INT;
    value.as.integer = static_cast<int64_t>(number);
  }
  return Tensor::made_by([&](const od_api* api, od_context* context, od_tensor** result) {
    return api->tensor_scalar(context, &value, like.get(), result);
  });
}

// Shares the host's memory, keeping `owner` alive as long as any view of it.
inline Tensor wrap(const DescView& desc, void* data, std::shared_ptr<void> owner = {}) {
  using Owner = std::shared_ptr<void>;
  auto kept = std::make_unique<Owner>(std::move(owner));
  const od_operand memory{desc.get(), data, 0};
  Tensor tensor = Tensor::made_by([&](const od_api* api, od_context* context, od_tensor** result) {
    const auto drop = [](void* state) {
      std::unique_ptr<Owner>(static_cast<Owner*>(state)).reset();
    };
    return api->tensor_wrap(context, &memory, drop, kept.get(), result);
  });
  static_cast<void>(kept.release());
  return tensor;
}

// What another process has shared; see od_tensor_map.
inline Tensor map_shared(const DescView& desc, const Tensor::SharedMemory& memory) {
  return Tensor::made_by([&](const od_api* api, od_context* context, od_tensor** result) {
    return api->tensor_map(context, desc.get(), memory.file, memory.offset, result);
  });
}

}  // namespace opdock
