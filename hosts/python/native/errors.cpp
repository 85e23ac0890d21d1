#include "native/errors.hpp"

namespace opdock::python {
namespace {

constexpr std::string_view kNote = "in block ";

PyObject* kind_of(od_code code) {
  switch (code) {
    case OD_INVALID_ARGUMENT:
    case OD_NOT_FOUND:
    case OD_BAD_FILE:
      return PyExc_ValueError;
    case OD_WRONG_TYPE:
      return PyExc_TypeError;
    case OD_OUT_OF_RANGE:
      return PyExc_IndexError;
    case OD_OUT_OF_MEMORY:
      return PyExc_MemoryError;
    case OD_UNSUPPORTED:
      return PyExc_NotImplementedError;
    case OD_CANCELLED:
      return PyExc_InterruptedError;
    default:
      return PyExc_RuntimeError;
  }
}

// The exception passes through every enclosing block, and the innermost comes first.
void note_block(nb::handle exception, std::string_view path) {
  try {
    for (const nb::handle note : nb::getattr(exception, "__notes__", nb::tuple())) {
      if (std::string_view(nb::str(note).c_str()).starts_with(kNote)) return;
    }
    exception.attr("add_note")(text(kNote, path).c_str());
  } catch (const nb::python_error&) {  // the exception matters more than its note
  }
}

}  // namespace

void raise(const Error& error) {
  const std::string_view message = error.what();
  Thread* thread = Thread::current_if_any();
  if (thread != nullptr && thread->restore_interrupt()) return;
  const size_t carried = message.find(kCarried);
  if (thread == nullptr || thread->raised == nullptr || carried == std::string_view::npos) {
    PyErr_Format(kind_of(error.code()), "%s", error.what());
    return;
  }
  PyObject* exception = std::exchange(thread->raised, nullptr);
  if (carried >= 2) note_block(exception, message.substr(0, carried - 2));
  PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
}

void raise_current() noexcept {
  try {
    throw;
  } catch (abi::__forced_unwind&) {
    sleep_for_ever();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    raise(error);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

od_error* carry_current(Thread& thread) noexcept {
  try {
    throw;
  } catch (abi::__forced_unwind&) {
    sleep_for_ever();
  } catch (const nb::python_error& error) {
    Py_XSETREF(thread.raised, Py_NewRef(error.value().ptr()));
    // A caller may pass over an error and try something else, but not over an interrupt.
    return od_error_create(error.matches(PyExc_Exception) ? OD_FAILED : OD_CANCELLED, kCarried);
  } catch (...) {
    return current_error(thread.api());
  }
}

}  // namespace opdock::python
