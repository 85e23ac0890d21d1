#include "native/samples.hpp"

#include <nanobind/ndarray.h>

#include <memory_resource>

#include "native/errors.hpp"
#include "native/exchange.hpp"
#include "native/values.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::python {
namespace {

constexpr int kSamplesToTry = 4;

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

// The copies of one batch's arrays. The next batch refills the same tensors, since making them
// would take longer than the copying.
class SampleSource::Copies {
 public:
  void start_batch() { used_ = 0; }

  // Of a contiguous buffer. It is borrowed until the next batch.
  od_tensor* add(Thread& thread, const Buffer& buffer) {
    constexpr Py_ssize_t kMostBriefBytes = 256 << 10;
    const Py_buffer& view = buffer.view;
    const Ints shape(view.shape, view.ndim);
    if (used_ == copies_.size()) copies_.emplace_back();
    Copy& copy = copies_[used_++];
    if (copy.dtype == buffer.dtype && std::ranges::equal(copy.shape, shape)) {
      if (view.len > kMostBriefBytes) thread.unlock();
      if (view.len > 0) std::memcpy(copy.elements, view.buf, view.len);
      thread.relock();
    } else {
      copy = in_runtime([&] {
        const Tensor tensor = array(static_cast<DType>(buffer.dtype), shape, view.buf);
        const od_operand memory = tensor.expose();
        return Copy{tensor, buffer.dtype, tensor.shape(),
                    static_cast<std::byte*>(memory.buffer) + memory.offset};
      });
    }
    return copy.tensor.get();
  }

 private:
  struct Copy {
    Tensor tensor{};
    od_dtype dtype = 0;
    Shape shape{};
    void* elements = nullptr;
  };

  std::vector<Copy> copies_;
  size_t used_ = 0;
};

// Turns a sample into a value. Arrays are copied, since the next sample may reuse their memory.
class SampleSource::Sample {
 public:
  struct Mutable {
    nb::object object;
    const void* address;  // of its elements, or of itself
  };

  Sample(Thread& thread, Copies& copies, bool lists_mutables)
      : thread_(thread), copies_(copies), lists_mutables_(lists_mutables) {}

  void store(nb::handle sample, od_value* result) {
    const od_value value = lend(sample, 0);
    thread_.check(od_value_copy(&value, result));
  }

  const std::vector<Mutable>& mutables() const { return mutables_; }

 private:
  void note_mutable(nb::handle object, const void* address) {
    if (lists_mutables_) mutables_.push_back({nb::borrow(object), address});
  }

  od_value lend(Tensor tensor) {
    return {nullptr, OD_TENSOR, 0, {.tensor = tensors_.add(std::move(tensor))}};
  }

  od_value lend(nb::handle object, int depth) {
    PyObject* raw = object.ptr();
    if (depth > kMostNesting) {
      fail(OD_INVALID_ARGUMENT, "it is nested more than ", kMostNesting, " deep");
    }
    if (PyLong_Check(raw)) return lend_integer(object);
    if (PyFloat_CheckExact(raw)) return {nullptr, OD_FLOAT, 0, {.real = PyFloat_AS_DOUBLE(raw)}};
    if (PyTuple_Check(raw)) return lend_items(OD_TUPLE, object, depth);
    if (PyUnicode_Check(raw)) return {nullptr, OD_STRING, 0, {.string = lend_string(object)}};
    if (object.is_none()) return {};
    note_mutable(object, raw);
    if (is_tensor(object)) return lend_tensor(object);
    if (PyList_Check(raw)) return lend_items(OD_LIST, checked(PyList_AsTuple(raw)), depth);
    if (PyType_HasFeature(Py_TYPE(raw), Py_TPFLAGS_MAPPING)) return lend_map(object, depth);
    if (const std::optional<od_value> value = lend_buffer(object)) return *value;
    if (lists_mutables_) note_elements(object);
    return lend(owned_tensor(object));
  }

  void note_elements(nb::handle array) {
    nb::ndarray<nb::ro> elements;
    if (is_array(array) && nb::try_cast(array, elements, false))
      note_mutable(array, elements.data());
  }

  od_value lend_tensor(nb::handle object) {
    Tensor tensor = tensor_of(object);
    if (!is_shared(tensor)) return lend(std::move(tensor));
    if (lists_mutables_) {
      const od_operand memory = in_runtime([&] { return tensor.expose(); });
      note_mutable(object, static_cast<const std::byte*>(memory.buffer) + memory.offset);
    }
    return lend(in_runtime([&] { return copy(tensor); }));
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

    if (view.len > 0) note_mutable(object, view.buf);
    if (PyBuffer_IsContiguous(&view, 'C') != 0) {
      return od_value{nullptr, OD_TENSOR, 0, {.tensor = copies_.add(thread_, buffer)}};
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
    Tensor tensor(thread_.api(), nullptr);
    thread_.check(od_tensor_wrap(thread_.get(), &memory, nullptr, nullptr, tensor.slot()));
    return lend(in_runtime([&] { return copy(tensor); }));
  }

  Thread& thread_;
  Copies& copies_;
  bool lists_mutables_;
  std::vector<Mutable> mutables_;
  std::vector<nb::object> objects_;
  Handles tensors_;
  std::array<od_value, 8> first_items_;
  std::pmr::monotonic_buffer_resource arena_{first_items_.data(), sizeof first_items_};
};

void unlock_on_long_work(Thread& thread) {
  od_context_on_long_work(
      thread.get(), [](void* self) { static_cast<Thread*>(self)->unlock(); }, &thread);
}

SampleSource::SampleSource(nb::object dataset)
    : dataset_(std::move(dataset)), samples_to_try_(kSamplesToTry) {}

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

void SampleSource::release_samples() {
  copies_.clear();
  forget_tried();
}

void SampleSource::forget_tried() {
  indices_.clear();
  std::exchange(tried_, {});
}

std::unique_lock<std::timed_mutex> SampleSource::take_turn(Thread& thread) {
  // A sample may be slow, or wait for another, so a mere trial holds no worker up for long.
  constexpr std::chrono::milliseconds kPatience(100);
  std::unique_lock turn(turn_, std::defer_lock);
  if (!is_on_worker_) return turn;
  for (bool is_first = true; reuses_memory_ || (is_first && samples_to_try_ > 0);
       is_first = false) {
    if (turn.try_lock()) break;
    thread.unlock();
    const bool has_turn = turn.try_lock_until(std::chrono::system_clock::now() + kPatience);
    thread.relock();
    if (has_turn || is_cancelled) break;
  }
  return turn;
}

void SampleSource::look_for_reuse(const Sample& sample, int64_t index) {
  for (const Sample::Mutable& part : sample.mutables()) {
    tried_.push_back(part.object);
    if (indices_.try_emplace(part.address, index).first->second != index) reuses_memory_ = true;
  }
  if (--samples_to_try_ <= 0) forget_tried();
}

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
  // The runtime has stacked the last batch that it fetched on this context.
  std::unique_ptr<Copies>& copies = copies_[thread.get()];
  if (!copies) copies = std::make_unique<Copies>();
  copies->start_batch();
  try {
    for (at = 0; at < std::ssize(indices); ++at) {
      const std::unique_lock turn = take_turn(thread);
      if (is_cancelled) fail(OD_FAILED, "loading was cancelled");
      // A thread that is ended here must stop before it releases the index, without the lock.
      const nb::int_ index(indices[at]);
      const auto get_item = [&] { return PyObject_GetItem(dataset_.ptr(), index.ptr()); };
      const bool is_trial = is_on_worker_ && samples_to_try_ > 0;
      const nb::object item = checked(unless_ended(get_item));
      Sample sample(thread, *copies, is_trial);
      sample.store(item, &samples[at]);
      if (is_trial) look_for_reuse(sample, indices[at]);
    }
  } catch (const nb::python_error& error) {
    const std::string where = text("sample ", indices[at]);
    const nb::handle exception = error.value();
    exception.attr("add_note")(text("while loading ", where).c_str());
    exceptions_[text(where, ": ", kCarried).c_str()] = exception;
    fail(OD_FAILED, kCarried);
  }
}

}  // namespace opdock::python
