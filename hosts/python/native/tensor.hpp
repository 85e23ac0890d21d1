// The Tensor type. It is a bare CPython type, because a nanobind class costs more to make and to
// call than a small operator takes.
#pragma once

#include "native/errors.hpp"

namespace opdock::python {

struct TensorObject {
  PyObject base;
  od_tensor* handle;  // null while a thread writes through it, or if it is live
  // For a block's attribute: the parameter that a write also sets.
  od_block* owner;
  PyObject* name;
  PyObject* weak_references;
  uint64_t made_in;  // see Thread::callback_id
  // For an item of a block's list: it reads that parameter at each use.
  bool is_live;
};

inline PyTypeObject* tensor_type = nullptr;

inline bool is_tensor(nb::handle object) { return Py_TYPE(object.ptr()) == tensor_type; }
inline TensorObject& as_tensor_object(nb::handle object) {
  return *reinterpret_cast<TensorObject*>(object.ptr());
}

// For one without a handle: it waits for the writer, or reads the parameter.
Tensor obtain(nb::handle object);

inline Tensor tensor_of(nb::handle object) {
  od_tensor* handle = as_tensor_object(object).handle;
  return handle != nullptr ? Tensor::retained(od_get_api(), handle) : obtain(object);
}

// Takes over the reference, even if it throws.
nb::object adopt(od_tensor* handle);
inline nb::object to_python(Tensor tensor) { return adopt(tensor.release()); }

// Runs change(tensor) on the object's own handle, so that it may write in place.
void modify(nb::handle object, const std::function<void(Tensor&)>& change);

// The name of the parameter that it is; null if it is none, or no longer.
const char* parameter_behind(const TensorObject& tensor);
void read_parameter_again(nb::handle object);

// Gives the code of one of the package's DType objects; 0 for anything else.
od_dtype dtype_code(nb::handle object);

void add_tensor_type(nb::module_& module);

}  // namespace opdock::python
