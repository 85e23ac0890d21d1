// Errors on their way between the runtime and Python.
#pragma once

#include "native/thread.hpp"

namespace opdock::python {

// The message of an error that stands for an exception on its way through the runtime.
inline constexpr const char* kCarried = "Python raised an exception";

// Sets Python's exception: of the kind that fits the code, or the very one that a callback or a
// signal's handler raised.
void raise(const Error& error);
// The same for whichever exception is being handled.
void raise_current() noexcept;

// The exception being handled, for the runtime to carry out of a callback.
od_error* carry_current(Thread& thread) noexcept;

// Runs the body of a CPython slot, which gives an object or nothing.
template <class Body>
auto slot(const Body& body) noexcept {
  constexpr bool kGivesStatus = std::is_void_v<decltype(body())>;
  try {
    if constexpr (kGivesStatus) {
      body();
      return 0;
    } else {
      return body().release().ptr();
    }
  } catch (...) {
    raise_current();
    if constexpr (kGivesStatus) {
      return -1;
    } else {
      return static_cast<PyObject*>(nullptr);
    }
  }
}

// Takes over the result of a CPython function.
inline nb::object checked(PyObject* object) {
  if (object == nullptr) [[unlikely]] {
    throw nb::python_error();
  }
  return nb::steal(object);
}

template <class Function>
PyType_Slot type_slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

}  // namespace opdock::python
