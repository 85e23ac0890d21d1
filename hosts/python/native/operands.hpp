// Python objects as the operands and attributes of an operator.
#pragma once

#include <boost/container/small_vector.hpp>

#include "native/tensor.hpp"

namespace opdock::python {

// None unless it is a bool, an int or a float, of Python's or of NumPy's.
std::optional<nb::object> as_number(nb::handle object);

// Whether an operator might take it.
bool is_operand(nb::handle object);

// A tensor as it is, or else one that shares no memory with the object. A number gets its dtype
// from `like`.
Tensor owned_tensor(nb::handle object, od_tensor* like = nullptr);

// The arrays whose memory one call borrows.
class Loans {
 public:
  // Null if its elements are of no dtype of ours.
  Tensor borrow(nb::handle array);

  // A result must not follow later writes to an array, so a view of one is copied. This takes over
  // the reference.
  nb::object result(od_tensor* tensor) const {
    return adopt(storages_.empty() ? tensor : detached({od_get_api(), tensor}).release());
  }
  Tensor detached(Tensor tensor) const;

 private:
  std::vector<uint64_t> storages_;
};

// Handles that stay valid while the lock is let go.
class Handles : public boost::container::small_vector<od_tensor*, 4> {
 public:
  Handles() = default;
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;
  ~Handles() {
    for (od_tensor* handle : *this) od_tensor_release(handle);
  }

  int32_t count() const { return static_cast<int32_t>(size()); }
  od_tensor* add(Tensor tensor) {
    push_back(tensor.get());
    return tensor.release();
  }
};

class Operands {
 public:
  // A number gets its dtype from the last tensor among them, or else from `like`.
  explicit Operands(std::span<PyObject* const> objects, od_tensor* like = nullptr) {
    for (PyObject* object : objects) {
      if (!is_tensor(object)) [[unlikely]] {
        add_rest(objects, like);
        return;
      }
      od_tensor* handle = as_tensor_object(object).handle;
      if (handle == nullptr) [[unlikely]] {
        handles.add(obtain(object));
        continue;
      }
      handles.push_back(handle);
      od_tensor_retain(handle);
    }
  }

  Handles handles;
  Loans loans;

 private:
  void add_rest(std::span<PyObject* const> objects, od_tensor* like);
};

// The keyword arguments of a vectorcall, which must outlive it.
class Keywords {
 public:
  Keywords() = default;
  Keywords(const char* op, PyObject* const* values, PyObject* names);

  const od_value* data() const { return attributes_.data(); }
  int32_t count() const { return static_cast<int32_t>(attributes_.size()); }

  nb::handle out;  // null if it is left out or None

 private:
  boost::container::small_vector<od_value, 4> attributes_;
  std::vector<Shape> lists_;
  std::vector<std::vector<double>> real_lists_;
};

void add_operands(nb::module_& module);

}  // namespace opdock::python

// Lets nanobind's functions take and give tensors.
template <>
struct nanobind::detail::type_caster<opdock::Tensor> {
  NB_TYPE_CASTER(opdock::Tensor, const_name("Tensor"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!opdock::python::is_tensor(source)) return false;
    if (opdock::python::slot([&] { value = opdock::python::tensor_of(source); }) == 0) return true;
    PyErr_Clear();
    return false;
  }
  static handle from_cpp(Value tensor, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return opdock::python::slot([&] { return opdock::python::to_python(std::move(tensor)); });
  }
};
