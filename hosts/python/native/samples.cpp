#include "native/samples.hpp"

#include <memory_resource>

#include "native/exchange.hpp"

namespace opdock::python {
namespace {

constexpr int kMostNesting = 64;  // the runtime's own limit

// From the format of a buffer whose byte order is the machine's.
od_dtype dtype_of(const Py_buffer& view) {
  if (view.format == nullptr || view.format[0] == '\0' || view.format[1] != '\0') return 0;
  const auto sized_as = [&](od_dtype like) {
    return (like & ~0xff00U) | static_cast<od_dtype>(view.itemsize * 8) << 8U;
  };
  const char code = view.format[0];
  if (code == 'f' || code == 'd' || code == 'e') return sized_as(OD_FLOAT32);
  if (std::strchr("bhilq", code) != nullptr) return sized_as(OD_INT8);
  if (std::strchr("BHILQ", code) != nullptr) return sized_as(OD_UINT8);
  return code == '?' ? OD_BOOL : 0;
}

// The buffer of an object whose memory stays as long as it lives, as that of NumPy's does.
class Buffer {
 public:
  explicit Buffer(nb::handle object) {
    const PyBufferProcs* procs = Py_TYPE(object.ptr())->tp_as_buffer;
    if (procs == nullptr || procs->bf_releasebuffer != nullptr || PyBytes_Check(object.ptr()))
      return;
    if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
      PyErr_Clear();
    } else if (view.ndim == 0 || is_array(object)) {  // a NumPy date passes for some bytes
      dtype = dtype_of(view);
    }
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view); }

  template <class T>
  T element() const {
    T value;
    std::memcpy(&value, view.buf, sizeof value);
    return value;
  }

  Py_buffer view{};
  od_dtype dtype = 0;  // 0 if it has none, or none of ours
};

// Makes a worker one thread for Python from batch to batch, so that a threading.local lasts.
class PythonThread {
 public:
  PythonThread() : outer_(PyGILState_Ensure()), state_(PyEval_SaveThread()) {}
  PythonThread(const PythonThread&) = delete;
  PythonThread& operator=(const PythonThread&) = delete;
  ~PythonThread() {
    unless_ended([&] { PyEval_RestoreThread(state_); });
    PyGILState_Release(outer_);
  }

 private:
  PyGILState_STATE outer_;
  PyThreadState* state_;
};

}  // namespace

// Turns the samples of one batch into values, and keeps the memory that those borrow. A release
// callback would have to take the lock for each array.
class SampleSource::Batch {
 public:
  Batch(Thread& thread, size_t count) : thread_(thread) {
    objects_.reserve(count);
    tensors_.reserve(count);
  }

  void store(nb::handle sample, od_value* result) {
    const od_value value = lend(sample, 0);
    thread_.check(od_value_copy(&value, result));
  }

 private:
  od_value lend(Tensor tensor) {
    return {nullptr, OD_TENSOR, 0, {.tensor = tensors_.add(std::move(tensor))}};
  }

  od_value lend(nb::handle object, int depth) {
    PyObject* raw = object.ptr();
    if (depth > kMostNesting) {
      fail(OD_INVALID_ARGUMENT, "it is nested more than ", kMostNesting, " deep");
    }
    if (is_tensor(object)) return lend(tensor_of(object));
    if (PyLong_Check(raw)) return lend_integer(object);
    if (PyFloat_CheckExact(raw)) return {nullptr, OD_FLOAT, 0, {.real = PyFloat_AS_DOUBLE(raw)}};
    if (PyTuple_Check(raw)) return lend_items(OD_TUPLE, object, depth);
    if (PyList_Check(raw)) return lend_items(OD_LIST, checked(PyList_AsTuple(raw)), depth);
    if (PyUnicode_Check(raw)) return {nullptr, OD_STRING, 0, {.string = lend_string(object)}};
    if (object.is_none()) return {};
    if (PyType_HasFeature(Py_TYPE(raw), Py_TPFLAGS_MAPPING)) return lend_map(object, depth);
    if (const std::optional<od_value> value = lend_buffer(object)) return *value;
    Tensor borrowed = is_array(object) ? borrow_array(object) : Tensor();
    return lend(borrowed ? std::move(borrowed) : owned_tensor(object));
  }

  static od_value lend_integer(nb::handle number) {
    const int64_t integer = PyLong_AsLongLong(number.ptr());
    if (integer == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    return {nullptr, PyBool_Check(number.ptr()) ? OD_FLAG : OD_INT, 0, {.integer = integer}};
  }

  const char* lend_string(nb::handle string) {
    Py_ssize_t size = 0;
    const char* characters = PyUnicode_AsUTF8AndSize(string.ptr(), &size);
    if (characters == nullptr) throw nb::python_error();
    if (std::ssize(std::string_view(characters)) != size) {
      fail(OD_INVALID_ARGUMENT, "one of its strings has a null character");
    }
    objects_.push_back(nb::borrow(string));
    return characters;
  }

  od_value* allocate(Py_ssize_t count) {
    return std::pmr::polymorphic_allocator<od_value>(&arena_).allocate(count);
  }

  od_value lend_items(od_kind kind, nb::handle tuple, int depth) {
    const Py_ssize_t count = PyTuple_GET_SIZE(tuple.ptr());
    od_value* items = allocate(count);
    for (Py_ssize_t i = 0; i < count; ++i) {
      items[i] = lend(PyTuple_GET_ITEM(tuple.ptr(), i), depth + 1);
    }
    return {nullptr, kind, static_cast<int32_t>(count), {.items = items}};
  }

  od_value lend_map(nb::handle map, int depth) {
    const nb::object pairs = checked(PyMapping_Items(map.ptr()));
    const Py_ssize_t count = PyList_GET_SIZE(pairs.ptr());
    od_value* items = allocate(count);
    for (Py_ssize_t i = 0; i < count; ++i) {
      const nb::object key = pairs[i][0];
      if (!PyUnicode_Check(key.ptr())) {
        fail(OD_WRONG_TYPE, "its keys must be strings, but one is ", nb::repr(key).c_str());
      }
      items[i] = lend(nb::object(pairs[i][1]), depth + 1);
      items[i].key = lend_string(key);
    }
    return {nullptr, OD_MAP, static_cast<int32_t>(count), {.items = items}};
  }

  // Many times quicker than DLPack.
  std::optional<od_value> lend_buffer(nb::handle object) {
    const Buffer buffer(object);
    const Py_buffer& view = buffer.view;
    if (buffer.dtype == 0) return std::nullopt;
    if (view.ndim == 0 && buffer.dtype == OD_INT64) {
      return od_value{nullptr, OD_INT, 0, {.integer = buffer.element<int64_t>()}};
    }
    if (view.ndim == 0 && buffer.dtype == OD_FLOAT32) {
      return od_value{nullptr, OD_FLOAT, 0, {.real = buffer.element<float>()}};
    }

    boost::container::small_vector<int64_t, 8> strides(view.ndim);
    auto misalignment = reinterpret_cast<intptr_t>(view.buf);
    for (int axis = 0; axis < view.ndim; ++axis) {
      misalignment |= view.strides[axis];
      strides[axis] = view.strides[axis] >> std::countr_zero<size_t>(view.itemsize);
    }
    if ((misalignment & (view.itemsize - 1)) != 0) return std::nullopt;
    auto desc = sized<od_desc>();
    desc.dtype = buffer.dtype;
    desc.rank = view.ndim;
    desc.shape = view.shape;
    desc.strides = strides.data();
    const od_operand memory{&desc, view.buf, 0};

    __builtin_prefetch(view.buf);  // its page is found while Python makes the next samples
    objects_.push_back(nb::borrow(object));
    Tensor tensor(thread_.api(), nullptr);
    thread_.check(od_tensor_wrap(thread_.get(), &memory, nullptr, nullptr, tensor.slot()));
    return lend(std::move(tensor));
  }

  Thread& thread_;
  std::vector<nb::object> objects_;
  Handles tensors_;
  std::pmr::monotonic_buffer_resource arena_;
};

void unlock_on_long_work(Thread& thread) {
  od_context_on_long_work(
      thread.get(), [](void* self) { static_cast<Thread*>(self)->unlock(); }, &thread);
}

SampleSource::SampleSource(nb::object dataset) : dataset_(std::move(dataset)) {}

SampleSource::~SampleSource() = default;

void SampleSource::describe(od_loader_def& definition) {
  definition.length = static_cast<int64_t>(nb::len(dataset_));
  definition.state = this;
  definition.fetch = fetch;
}

void SampleSource::rethrow(const Error& error) const {
  PyObject* exception = PyDict_GetItemString(exceptions_.ptr(), error.what());
  if (exception == nullptr) throw error;
  PyErr_Restore(Py_NewRef(Py_TYPE(exception)), Py_NewRef(exception),
                PyException_GetTraceback(exception));
  throw nb::python_error();
}

void SampleSource::release_arrays() { std::exchange(batches_, {}); }

od_error* SampleSource::fetch(void* raw, od_context* context, const int64_t* indices, int32_t count,
                              od_value* samples, int32_t* failed) noexcept {
  SampleSource& self = *static_cast<SampleSource*>(raw);
  const bool is_worker = Thread::current_if_any() == nullptr;
  if (is_worker) {
    is_on_worker_ = true;
    thread_local const PythonThread python_thread;
  }
  od_error* error = guard(od_get_api(), [&] {
    const InCallback callback(context);
    if (is_worker) unlock_on_long_work(callback.thread());
    unless_ended(
        [&] { self.fetch_locked(callback.thread(), Ints(indices, count), samples, *failed); });
  });
  if (is_worker) od_context_on_long_work(context, nullptr, nullptr);
  return error;
}

void SampleSource::fetch_locked(Thread& thread, Ints indices, od_value* samples, int32_t& at) {
  // The runtime has copied the last batch that it fetched on this context.
  std::unique_ptr<Batch>& batch = batches_[thread.get()];
  batch.reset();
  batch = std::make_unique<Batch>(thread, indices.size());
  try {
    for (at = 0; at < std::ssize(indices); ++at) {
      if (is_cancelled) fail(OD_FAILED, "loading was cancelled");
      // A thread that is ended here must stop before it releases the index, without the lock.
      const nb::int_ index(indices[at]);
      const auto get_item = [&] { return PyObject_GetItem(dataset_.ptr(), index.ptr()); };
      batch->store(checked(unless_ended(get_item)), &samples[at]);
    }
  } catch (const nb::python_error& error) {
    constexpr const char* kCarried = "Python raised an exception";
    const std::string where = text("sample ", indices[at]);
    const nb::handle exception = error.value();
    exception.attr("add_note")(text("while loading ", where).c_str());
    exceptions_[text(where, ": ", kCarried).c_str()] = exception;
    fail(OD_FAILED, kCarried);
  }
}

}  // namespace opdock::python
