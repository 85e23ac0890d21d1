#include "native/tensor.hpp"

#include <structmember.h>

#include <thread>

#include "native/indexing.hpp"
#include "native/operator.hpp"

namespace opdock::python {
namespace {

void wait_for_writer(const TensorObject& tensor) {
  while (tensor.handle == nullptr && !tensor.is_live) {
    PyThreadState* saved = PyEval_SaveThread();
    std::this_thread::yield();
    unless_ended([&] { PyEval_RestoreThread(saved); });
  }
}

Tensor read_parameter(const TensorObject& tensor) {
  Thread& thread = Thread::current();
  Tensor parameter(thread.api(), nullptr);
  thread.check(od_block_parameter(thread.get(), tensor.owner, PyUnicode_AsUTF8(tensor.name),
                                  parameter.slot()));
  return parameter;
}

// Whether only the interpreter's stack has it, so that it ends with the statement.
bool is_temporary(PyObject* object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(object) != 0;
#else
  return Py_REFCNT(object) == 1;
#endif
}

// In the order of kDTypes. They are never released.
const std::array<nb::handle, kDTypes.size()>& dtype_objects() {
  static std::array<nb::handle, kDTypes.size()> objects;
  if (!objects.back().is_valid()) {
    const nb::object as_dtype = from_package("_dtypes", "as_dtype");
    for (size_t i = 0; i < objects.size(); ++i) {
      objects[i] = as_dtype(text(kDTypes[i].name).c_str()).release();
    }
  }
  return objects;
}

nb::object shape(PyObject* self) {
  const Tensor tensor = tensor_of(self);
  nb::object tuple = checked(PyTuple_New(tensor.rank()));
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    PyTuple_SET_ITEM(tuple.ptr(), axis, nb::int_(tensor.extent(axis)).release().ptr());
  }
  return tuple;
}

nb::object dtype(PyObject* self) {
  const auto entry = std::ranges::find(kDTypes, tensor_of(self).dtype(), &NamedDType::dtype);
  return nb::borrow(dtype_objects().at(entry - kDTypes.begin()));
}

nb::object ndim(PyObject* self) { return nb::int_(tensor_of(self).rank()); }
nb::object size(PyObject* self) { return nb::int_(tensor_of(self).elements()); }
nb::object device(PyObject* self) { return nb::str(tensor_of(self).outline().device()->name); }
nb::object layout(PyObject* self) { return nb::str(tensor_of(self).desc().tag().c_str()); }
nb::object storage_id(PyObject* self) { return nb::int_(tensor_of(self).storage_id()); }

template <nb::object (*Get)(PyObject*)>
constexpr PyGetSetDef property(const char* name, const char* doc) {
  const auto get = [](PyObject* self, void*) { return slot([&] { return Get(self); }); };
  return {name, get, nullptr, doc, nullptr};
}

void deallocate_tensor(PyObject* self) {
  const TensorObject& tensor = as_tensor_object(self);
  if (tensor.weak_references != nullptr) PyObject_ClearWeakRefs(self);
  od_tensor_release(tensor.handle);
  if (tensor.owner != nullptr) {
    od_block_release(tensor.owner);
    Py_DECREF(tensor.name);
  }
  PyObject_Free(self);
  Py_DECREF(tensor_type);
}

Py_ssize_t length(PyObject* self) {
  Py_ssize_t extent = -1;
  slot([&] {
    const Tensor tensor = tensor_of(self);
    if (tensor.rank() == 0) fail(OD_WRONG_TYPE, "a tensor of rank 0 has no length");
    extent = tensor.extent(0);
  });
  return extent;
}

PyObject* iterate(PyObject* self) { return length(self) < 0 ? nullptr : PySeqIter_New(self); }

PyObject* item(PyObject* self, Py_ssize_t index) {
  return slot([&] { return get_item(self, nb::int_(index)); });
}

PyObject* subscript(PyObject* self, PyObject* key) {
  return slot([&] { return get_item(self, key); });
}

int assign_subscript(PyObject* self, PyObject* key, PyObject* value) {
  return slot([&] {
    if (value == nullptr) fail(OD_WRONG_TYPE, "the elements of a tensor cannot be deleted");
    if (is_temporary(self) && as_tensor_object(self).owner == nullptr) {
      fail(OD_WRONG_TYPE,
           "this writes into a temporary tensor, and so would change nothing, since a view is a "
           "value of its own. Index once, as in x[0, 1] = v for x[0][1] = v, or x[:, 0] = v for "
           "x.T[0] = v; or name it and assign it back, as in g = x.grad; g[0] = v; x.grad = g");
    }
    set_item(self, key, value);
  });
}

// Has a live tensor keep the value that its parameter has now.
void settle(nb::handle object) {
  if (!is_tensor(object) || !as_tensor_object(object).is_live) return;
  TensorObject& own = as_tensor_object(object);
  check(od_get_api(),
        od_block_parameter(nullptr, own.owner, PyUnicode_AsUTF8(own.name), &own.handle));
  own.is_live = false;
  od_block_release(std::exchange(own.owner, nullptr));
  Py_CLEAR(own.name);
}

}  // namespace

const char* parameter_behind(const TensorObject& tensor) {
  const char* name = tensor.owner != nullptr ? PyUnicode_AsUTF8(tensor.name) : nullptr;
  // A forward sees a stand-in for the parameter, or its copy on the call's device.
  if (name == nullptr || tensor.is_live || Thread::current().callback_depth > 0) return name;
  Tensor parameter(od_get_api(), nullptr);
  od_error_release(od_block_parameter(nullptr, tensor.owner, name, parameter.slot()));
  return parameter.get() == tensor.handle ? name : nullptr;
}

void read_parameter_again(nb::handle object) {
  TensorObject& own = as_tensor_object(object);
  if (own.is_live) return;
  Tensor parameter = read_parameter(own);
  wait_for_writer(own);
  od_tensor_release(std::exchange(own.handle, parameter.release()));
}

Tensor obtain(nb::handle object) {
  const TensorObject& own = as_tensor_object(object);
  wait_for_writer(own);
  return own.is_live ? read_parameter(own) : Tensor::retained(od_get_api(), own.handle);
}

nb::object adopt(od_tensor* handle) {
  auto* tensor = static_cast<TensorObject*>(PyObject_Malloc(sizeof(TensorObject)));
  if (tensor == nullptr) [[unlikely]] {
    od_tensor_release(handle);
    throw std::bad_alloc();
  }
  *tensor = {{}, handle, nullptr, nullptr, nullptr, Thread::current_callback_id(), false};
  return nb::steal(PyObject_Init(&tensor->base, tensor_type));
}

void modify(nb::handle object, const std::function<void(Tensor&)>& change) {
  TensorObject& own = as_tensor_object(object);
  Thread& thread = Thread::current();
  wait_for_writer(own);
  const char* name = parameter_behind(own);
  if (own.is_live) {
    Tensor value = read_parameter(own);
    in_runtime([&] { change(value); });
    return thread.check(od_block_set_parameter(thread.get(), own.owner, name, value.get()));
  }
  {
    const Assigned writing(thread.is_writing, true);
    struct Taken {
      Thread& thread;
      TensorObject& from;
      Tensor tensor{thread.api(), std::exchange(from.handle, nullptr)};
      ~Taken() {
        thread.relock();
        from.handle = tensor.release();
      }
    } taken{thread, own};
    change(taken.tensor);
  }
  thread.check(name != nullptr ? od_block_set_parameter(thread.get(), own.owner, name, own.handle)
                               : nullptr);
  // The block may have attached it, which gives another handle.
  if (name != nullptr && thread.callback_depth == 0) read_parameter_again(object);
}

od_dtype dtype_code(nb::handle object) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (dtype_objects()[i].is(object)) return raw(kDTypes[i].dtype);
  }
  return 0;
}

void add_tensor_type(nb::module_& module) {
  static std::array properties{
      property<shape>("shape", "The extent of each axis."),
      property<ndim>("ndim", "The number of axes."),
      property<size>("size", "The number of elements."),
      property<dtype>("dtype", "The type of the elements."),
      property<device>("device", "Where the elements are, such as 'cpu' or 'cuda:0'."),
      property<layout>("layout", "How they lie in memory, such as 'nchw' or 'nChw8c'."),
      property<storage_id>("storage_id", "Equal for tensors that share memory; 0 in a trace."),
      PyGetSetDef{}};
  static std::array members{PyMemberDef{"__weaklistoffset__", T_PYSSIZET,
                                        offsetof(TensorObject, weak_references), READONLY, nullptr},
                            PyMemberDef{}};
  static std::string doc =
      "An array that is a value: nothing done to one tensor shows in another.\n\n"
      "Make one with `array`, `from_dlpack`, `zeros` and their kin.";
  std::vector<PyType_Slot> slots = arithmetic_slots();
  slots.insert(slots.end(), {type_slot(Py_tp_dealloc, deallocate_tensor),
                             type_slot(Py_tp_iter, iterate),
                             type_slot(Py_sq_length, length),
                             type_slot(Py_sq_item, item),
                             type_slot(Py_mp_subscript, subscript),
                             type_slot(Py_mp_ass_subscript, assign_subscript),
                             {Py_tp_getset, properties.data()},
                             {Py_tp_members, members.data()},
                             {Py_tp_doc, doc.data()},
                             {}});
  PyType_Spec spec{"opdock.Tensor", sizeof(TensorObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
  const nb::handle type = checked(PyType_FromSpec(&spec)).release();
  tensor_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("Tensor") = type;

  nb::cpp_function_def(
      [](nb::handle self, nb::handle value) {
        if (!is_tensor(self)) fail(OD_WRONG_TYPE, "only a tensor can be replaced");
        const Tensor replacement = owned_tensor(value);
        modify(self, [&](Tensor& tensor) { tensor = replacement; });
      },
      nb::scope(type), nb::name("_replace"), nb::is_method());
  module.def("identity",
             [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.get()); });
  module.def("settle", settle);
  module.def("extent_of",
             [](nb::handle tensor, int axis) { return tensor_of(tensor).extent(axis); });
  module.def("keep_as_state", [](nb::handle tensor) {
    if (is_tensor(tensor)) as_tensor_object(tensor).made_in = UINT64_MAX;
  });
}

}  // namespace opdock::python
