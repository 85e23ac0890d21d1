#include "native/operands.hpp"

#include <nanobind/stl/optional.h>

#include "native/exchange.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::python {
namespace {

// Without importing NumPy: if nobody has, none of its scalars exists.
bool is_numpy_scalar(nb::handle object) {
  static PyTypeObject* generic = nullptr;
  if (generic == nullptr) {
    PyObject* numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
    if (numpy == nullptr || !nb::hasattr(numpy, "generic")) return false;
    generic = reinterpret_cast<PyTypeObject*>(nb::getattr(numpy, "generic").release().ptr());
  }
  return PyObject_TypeCheck(object.ptr(), generic) != 0;
}

bool is_python_number(nb::handle object) {
  return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr());
}

[[noreturn]] void overflow(const std::string& message) {
  PyErr_SetString(PyExc_OverflowError, message.c_str());
  throw nb::python_error();
}

Tensor huge_scalar(nb::handle number, const Tensor& like) {
  const DType dtype = like ? like.dtype() : DType::kInt64;
  if (is_float(dtype)) {
    const double real = nb::cast<double>(nb::float_(number));
    return in_runtime([&] { return scalar(real, like); });
  }
  uint64_t value = 0;
  if (dtype != DType::kUInt64 || !nb::try_cast(number, value)) {
    overflow(text("the number ", nb::str(number).c_str(), " does not fit ", name_of(dtype)));
  }
  return in_runtime([&] { return array(dtype, {}, &value).to_device(like.device()); });
}

Tensor scalar_tensor(nb::handle number, od_tensor* like) {
  od_value value{nullptr, OD_FLOAT, 0, {}};
  if (PyFloat_Check(number.ptr())) {
    value.as.real = PyFloat_AS_DOUBLE(number.ptr());
  } else {
    int is_huge = 0;
    value.kind = PyBool_Check(number.ptr()) ? OD_FLAG : OD_INT;
    value.as.integer = PyLong_AsLongLongAndOverflow(number.ptr(), &is_huge);
    if (is_huge != 0) return huge_scalar(number, Tensor::retained(od_get_api(), like));
  }
  Thread& thread = Thread::current();
  Tensor tensor(thread.api(), nullptr);
  try {
    thread.check(od_tensor_scalar(thread.get(), &value, like, tensor.slot()));
  } catch (const Error& error) {
    if (error.code() == OD_OUT_OF_RANGE) overflow(error.what());
    throw;
  }
  return tensor;
}

Tensor required(Tensor tensor, nb::handle object) {
  if (tensor) return tensor;
  const nb::object dtype = nb::getattr(object, "dtype", nb::none());
  fail(OD_WRONG_TYPE, "a tensor cannot be made from this ", Py_TYPE(object.ptr())->tp_name,
       dtype.is_none() ? "" : text(" of ", nb::str(dtype).c_str()),
       ": it holds bools, integers or real numbers");
}

int64_t integer_of(nb::handle object) {
  // Out of range, it gives the nearest: that is what the bounds of a slice want.
  const int64_t integer = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (integer == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return integer;
}

bool read_reals(nb::handle given, od_value& value, std::vector<double>& reals) {
  for (const nb::handle item : given) {
    const std::optional<nb::object> number = as_number(item);
    if (!number) return false;
    reals.push_back(static_cast<double>(nb::float_(*number)));
  }
  value.kind = OD_FLOATS;
  value.count = static_cast<int32_t>(reals.size());
  value.as.reals = reals.data();
  return true;
}

// False if it is no attribute.
bool read_attribute(nb::handle given, od_value& value, std::vector<Shape>& lists,
                    std::vector<std::vector<double>>& real_lists) {
  if (given.is_none()) return true;
  if (PyUnicode_Check(given.ptr())) {
    value.kind = OD_STRING;
    value.as.string = PyUnicode_AsUTF8(given.ptr());
    if (value.as.string == nullptr) throw nb::python_error();
  } else if (const std::optional<nb::object> number = as_number(given)) {
    value.kind = PyFloat_Check(number->ptr())  ? OD_FLOAT
                 : PyBool_Check(number->ptr()) ? OD_FLAG
                                               : OD_INT;
    if (value.kind == OD_FLOAT) value.as.real = PyFloat_AS_DOUBLE(number->ptr());
    if (value.kind != OD_FLOAT) value.as.integer = integer_of(*number);
  } else if (PySequence_Check(given.ptr()) != 0) {
    Shape& list = lists.emplace_back();
    for (const nb::handle item : given) {
      if (PyIndex_Check(item.ptr()) == 0)
        return read_reals(given, value, real_lists.emplace_back());
      list.push_back(integer_of(item));
    }
    value.kind = OD_INTS;
    value.count = static_cast<int32_t>(list.size());
    value.as.integers = list.data();
  } else {
    value.kind = OD_INT;
    value.as.integer = dtype_code(given);
    return value.as.integer != 0;
  }
  return true;
}

}  // namespace

std::optional<nb::object> as_number(nb::handle object) {
  if (is_python_number(object)) return nb::borrow(object);
  if (!is_numpy_scalar(object)) return std::nullopt;
  nb::object item = object.attr("item")();
  return is_python_number(item) ? std::optional(item) : std::nullopt;
}

bool is_operand(nb::handle object) {
  return is_tensor(object) || is_python_number(object) || PyList_Check(object.ptr()) ||
         PyTuple_Check(object.ptr()) || is_array(object) || as_number(object);
}

Tensor owned_tensor(nb::handle object, od_tensor* like) {
  if (is_tensor(object)) return tensor_of(object);
  const std::optional<nb::object> number = as_number(object);
  return number ? scalar_tensor(*number, like) : required(copy_array(object), object);
}

Tensor Loans::borrow(nb::handle array) {
  Tensor tensor = borrow_array(array);
  if (tensor) storages_.push_back(tensor.storage_id());
  return tensor;
}

Tensor Loans::detached(Tensor tensor) const {
  if (std::ranges::find(storages_, tensor.storage_id()) == storages_.end()) return tensor;
  return in_runtime([&] { return copy(tensor); });
}

void Operands::add_rest(std::span<PyObject* const> objects, od_tensor* like) {
  const size_t first = handles.size();
  handles.resize(objects.size(), nullptr);
  for (size_t i = first; i < objects.size(); ++i) {
    if (is_tensor(objects[i])) {
      handles[i] = tensor_of(objects[i]).release();
    } else if (!as_number(objects[i])) {
      handles[i] = (is_array(objects[i]) ? required(loans.borrow(objects[i]), objects[i])
                                         : owned_tensor(objects[i]))
                       .release();
    }
  }
  for (od_tensor* handle : handles) like = handle != nullptr ? handle : like;
  for (size_t i = first; i < objects.size(); ++i) {
    if (handles[i] == nullptr) handles[i] = owned_tensor(objects[i], like).release();
  }
}

Keywords::Keywords(const char* op, PyObject* const* values, PyObject* names) {
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    const char* name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(names, i));
    if (name == nullptr) throw nb::python_error();
    if (std::string_view(name) == "out") {
      out = values[i] != Py_None ? values[i] : nullptr;
    } else if (!read_attribute(values[i], attributes_.emplace_back(od_value{name, OD_NONE, 0, {}}),
                               lists_, real_lists_)) {
      fail(OD_WRONG_TYPE, op, ": attribute \"", name, "\" cannot be ", nb::repr(values[i]).c_str());
    }
  }
}

void add_operands(nb::module_& module) {
  const auto convert = [](nb::handle object, const std::optional<Tensor>& like) {
    return owned_tensor(object, like ? like->get() : nullptr);
  };
  module.def("as_tensor", convert, nb::arg("data").none(), nb::arg("like").none() = nb::none());
}

}  // namespace opdock::python
