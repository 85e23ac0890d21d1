#include "native/exchange.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <unordered_set>

#include "native/operands.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::python {
namespace {

using Array = nb::ndarray<nb::ro>;

class Storages {
 public:
  void add(uint64_t id) {
    const std::lock_guard lock(mutex_);
    ids_.insert(id);
  }
  void remove(uint64_t id) {
    const std::lock_guard lock(mutex_);
    if (const auto found = ids_.find(id); found != ids_.end()) ids_.erase(found);
  }
  bool holds(const Tensor& tensor) {
    const std::lock_guard lock(mutex_);
    return ids_.contains(tensor.storage_id());
  }

 private:
  std::mutex mutex_;
  std::unordered_multiset<uint64_t> ids_;
};
// What another library has through DLPack, either way; and what came with the read-only flag, and
// must keep it on the way out. Tensors may outlive static objects.
Storages& exchanged = *std::make_unique<Storages>().release();
Storages& read_only = *std::make_unique<Storages>().release();

enum class Use { kForOneCall, kImported, kImportedReadOnly };

struct Owner {
  explicit Owner(Array owned) : array(std::move(owned)) {}
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() {
    if (imported_id == 0) return;
    exchanged.remove(imported_id);
    read_only.remove(imported_id);
  }

  Array array;
  uint64_t imported_id = 0;
};

std::optional<DType> dtype_of(const Array& array) {
  const auto dtype = static_cast<DType>(std::bit_cast<od_dtype>(array.dtype()));
  return dtype_named(name_of(dtype));
}

bool is_on_host(const Array& array) {
  return array.device_type() == nb::device::cpu::value ||
         array.device_type() == nb::device::cuda_host::value;
}

// None unless a tensor can lie over it.
template <class Wanted = Array>
std::optional<Array> array_of(nb::handle object) {
  Wanted wanted;
  if (!nb::try_cast(object, wanted, false)) return std::nullopt;
  const Array array(wanted);
  if (!dtype_of(array) || reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() != 0 ||
      !(is_on_host(array) || array.device_type() == nb::device::cuda::value)) {
    return std::nullopt;
  }
  // The producer may not have written it yet. Told of our stream, it has that wait.
  if (!is_on_host(array) && is_array(object)) {
    void* stream =
        in_runtime([&] { return Thread::current().queue(text("cuda:", array.device_id())); });
    object.attr("__dlpack__")(nb::arg("stream") = reinterpret_cast<uintptr_t>(stream));
  }
  return array;
}

Desc describe(const Array& array) {
  const od_device* device =
      is_on_host(array) ? nullptr : Thread::current().device(text("cuda:", array.device_id()));
  return {*dtype_of(array),
          Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
          Shape(array.stride_ptr(), array.stride_ptr() + array.ndim()),
          {},
          device};
}

Tensor wrap_array(const Array& array, Use use = Use::kForOneCall) {
  const Desc desc = describe(array);
  const auto owner = std::make_shared<Owner>(array);
  Tensor tensor = in_runtime([&] { return wrap(desc, const_cast<void*>(array.data()), owner); });
  if (use != Use::kForOneCall) exchanged.add(owner->imported_id = tensor.storage_id());
  if (use == Use::kImportedReadOnly) read_only.add(owner->imported_id);
  return tensor;
}

Tensor copy_of(const Array& source) {
  const Desc desc = describe(source);
  if (is_on_host(source) && desc.is_plain()) {
    return in_runtime([&] { return array(desc.dtype(), desc.shape(), source.data()); });
  }
  const Tensor view = wrap_array(source);
  return in_runtime([&] {
    if (!is_on_host(source)) return copy(view);
    // By way of the host's data, so that the runtime takes it for a possible weight.
    std::vector<std::byte> elements(desc.bytes());
    view.read(elements);
    return array(desc.dtype(), desc.shape(), elements.data());
  });
}

// Null where NumPy has no array of a dtype of ours to make of it.
Tensor copy_through_numpy(nb::handle data) {
  const std::optional<Array> plain = array_of(from_package("_exchange", "_plain_numpy")(data));
  return plain ? copy_of(*plain) : Tensor();
}

nb::object from_dlpack(nb::handle object) {
  if (const std::optional<Array> writable = array_of<nb::ndarray<>>(object)) {
    return to_python(wrap_array(*writable, Use::kImported));
  }
  const std::optional<Array> array = array_of(object);
  return array ? to_python(wrap_array(*array, Use::kImportedReadOnly)) : nb::none();
}

template <class... Access>
nb::object export_as(const Tensor& tensor, const od_operand& memory, int device_type) {
  const DescView desc = tensor.desc();
  const std::vector<size_t> shape(desc.shape().begin(), desc.shape().end());
  auto kept = std::make_unique<Tensor>(tensor);
  const nb::capsule owner(kept.get(), [](void* raw) noexcept {
    exchanged.remove(std::unique_ptr<Tensor>(static_cast<Tensor*>(raw))->storage_id());
  });
  exchanged.add(kept.release()->storage_id());
  return nb::ndarray<nb::array_api, Access...>(
             static_cast<std::byte*>(memory.buffer) + memory.offset, shape.size(), shape.data(),
             owner, desc.strides().data(), std::bit_cast<nb::dlpack::dtype>(raw(desc.dtype())),
             device_type, static_cast<int>(desc.device()->index))
      .cast(nb::rv_policy::reference);
}

// None for a layout that strides cannot describe, and for negative strides, on which PyTorch
// aborts.
nb::object export_tensor(const Tensor& tensor, int device_type, bool is_versioned) {
  const DescView desc = tensor.desc();
  if (desc.is_blocked() || desc.is_opaque()) return nb::none();
  if (std::ranges::any_of(desc.strides(), [](int64_t step) { return step < 0; })) return nb::none();
  bool is_read_only = read_only.holds(tensor);
  for (int axis = 0; axis < desc.rank() && desc.elements() > 0; ++axis) {
    is_read_only = is_read_only || (desc.extent(axis) > 1 && desc.stride(axis) == 0);
  }
  if (is_read_only && !is_versioned) {
    throw nb::buffer_error(
        "the tensor is read-only or broadcast, which DLPack before 1.0 cannot say; give the "
        "consumer x.copy(), or pass max_version=(1, 0) or copy=True");
  }
  const od_operand memory = in_runtime([&] { return tensor.expose(); });
  return is_read_only ? export_as<nb::ro>(tensor, memory, device_type)
                      : export_as<>(tensor, memory, device_type);
}

// nanobind has no way to set DLPack's IS_COPIED flag.
void mark_as_copy(const nb::capsule& capsule) {
  struct Versioned {
    std::array<uint32_t, 2> version;
    void* manager;
    void (*deleter)(void*);
    uint64_t flags;
  };
  constexpr uint64_t kIsCopied = 2;
  static_cast<Versioned*>(capsule.data("dltensor_versioned"))->flags |= kIsCopied;
}

nb::tuple share(const Tensor& tensor) {
  const DescView desc = tensor.desc();
  Shape tiles;
  for (const od_tile tile : desc.tiles()) tiles.insert(tiles.end(), {tile.axis, tile.size});
  const auto memory = in_runtime([&] { return tensor.share_memory(); });
  return nb::make_tuple(memory.file, memory.offset, raw(desc.dtype()), tensor.shape(),
                        Shape(desc.strides().begin(), desc.strides().end()), tiles);
}

Tensor map(int32_t file, int64_t offset, od_dtype dtype, const Shape& shape, const Shape& strides,
           const std::vector<int32_t>& pairs) {
  std::vector<od_tile> tiles;
  for (size_t i = 0; i + 1 < pairs.size(); i += 2) tiles.push_back({pairs[i], pairs[i + 1]});
  auto desc = sized<od_desc>();
  desc.dtype = dtype;
  desc.rank = static_cast<int32_t>(std::min(shape.size(), strides.size()));
  desc.tile_count = static_cast<int32_t>(tiles.size());
  desc.shape = shape.data();
  desc.strides = strides.data();
  desc.tiles = tiles.data();
  return in_runtime([&] { return map_shared(&desc, {file, offset}); });
}

Tensor from_bytes(const nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>& data, od_dtype code,
                  const Shape& shape) {
  const auto dtype = static_cast<DType>(code);
  if (checked_product(element_count(shape), size_of(dtype)) !=
      static_cast<int64_t>(data.nbytes())) {
    fail(OD_INVALID_ARGUMENT, data.nbytes(), " bytes are not ", name_of(dtype), ' ', shape);
  }
  return in_runtime([&] { return array(dtype, shape, data.data()); });
}

void read_into(const Tensor& tensor, const nb::ndarray<nb::c_contig, nb::device::cpu>& target) {
  in_runtime([&] { tensor.read({static_cast<std::byte*>(target.data()), target.nbytes()}); });
}

Tensor converted(const Tensor& tensor, const std::optional<std::string>& device,
                 const std::optional<std::string>& layout) {
  return in_runtime([&] {
    const od_device* target = device ? Thread::current().device(*device) : nullptr;
    return Tensor::made_by([&](const od_api* api, od_context* context, od_tensor** result) {
      return api->tensor_to(context, tensor.get(), target, layout ? layout->c_str() : nullptr,
                            result);
    });
  });
}

}  // namespace

bool is_array(nb::handle object) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack__");
  return _PyType_Lookup(Py_TYPE(object.ptr()), name.ptr()) != nullptr;
}

Tensor borrow_array(nb::handle array) {
  const std::optional<Array> own = Thread::current().is_tracing() ? std::nullopt : array_of(array);
  return own ? wrap_array(*own) : copy_through_numpy(array);
}

Tensor copy_array(nb::handle data) {
  const std::optional<Array> own = is_array(data) ? array_of(data) : std::nullopt;
  if (own && (!Thread::current().is_tracing() || describe(*own).is_plain())) return copy_of(*own);
  return copy_through_numpy(data);
}

bool is_shared(const Tensor& tensor) { return exchanged.holds(tensor); }

Tensor destination(nb::handle object) {
  if (is_tensor(object) && !read_only.holds(tensor_of(object))) return tensor_of(object);
  const auto array = is_tensor(object) ? std::nullopt : array_of<nb::ndarray<>>(object);
  if (!array) {
    fail(is_array(object) ? OD_INVALID_ARGUMENT : OD_WRONG_TYPE, "a result cannot go into this ",
         Py_TYPE(object.ptr())->tp_name,
         ": it takes a writable, aligned array in the machine's byte order");
  }
  return wrap_array(*array);
}

void add_exchange(nb::module_& module) {
  module.def("from_dlpack", from_dlpack);
  module.def("export", export_tensor);
  module.def("mark_as_copy", mark_as_copy);
  module.def("from_bytes", from_bytes);
  module.def("read_into", read_into, nb::arg(), nb::arg().noconvert());
  module.def("share", share);
  module.def("map_shared", map);
  module.def("convert", converted, nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("zeros", [](const Shape& shape, od_dtype dtype) {
    return in_runtime([&] { return zeros(shape, static_cast<DType>(dtype)); });
  });
}

}  // namespace opdock::python
