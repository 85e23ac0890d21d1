#include "native/thread.hpp"

#include <unistd.h>

#include <chrono>
#include <mutex>
#include <thread>

namespace opdock::python {
namespace {

// The interpreter's lock guards the first three.
const Runtime* the_runtime = nullptr;
uint64_t last_seed = 0;
uint64_t threads_since_seed = 0;
std::atomic<int> unlocked_threads{0};

std::mutex warnings_mutex;
std::vector<std::string> warnings;

od_context* create_context() {
  od_context* context = nullptr;
  check(od_get_api(), od_context_create(runtime().get(), &context));
  return context;
}

}  // namespace

const Runtime& runtime(const RuntimeOptions& options) {
  if (the_runtime == nullptr) {
    RuntimeOptions own = options;
    own.warn = Thread::add_warning;
    the_runtime = std::make_unique<Runtime>(own).release();
  }
  return *the_runtime;
}

bool has_runtime() { return the_runtime != nullptr; }

nb::object from_package(const char* module, const char* name) {
  return nb::module_::import_(text("opdock.", module).c_str()).attr(name);
}

void sleep_for_ever() {
  for (;;) pause();
}

Thread::Thread(od_context* foreign)
    : ContextScope(od_get_api(), foreign != nullptr ? foreign : create_context()),
      is_guest_(foreign != nullptr),
      outer_(std::exchange(current_, this)) {
  if (is_guest_) return;
  od_context_on_long_work(
      get(), [](void* self) { static_cast<Thread*>(self)->unlock(); }, this);
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  seed(last_seed + kGoldenRatio * threads_since_seed++);
}

Thread::~Thread() {
  current_ = outer_;
  if (is_guest_) {
    Py_XDECREF(raised);
  } else {
    od_context_release(get());
  }
}

Thread& Thread::create() {
  thread_local std::unique_ptr<Thread> own;
  own = std::make_unique<Thread>();
  return *own;
}

void Thread::seed_all(uint64_t seed) {
  last_seed = seed;
  threads_since_seed = 1;
  ContextScope::seed(seed);
}

void Thread::unlock() noexcept {
  if (saved_ != nullptr) return;
  ++unlocked_threads;
  saved_ = PyEval_SaveThread();
}

void Thread::take_lock() noexcept {
  --unlocked_threads;
  unless_ended([&] { PyEval_RestoreThread(std::exchange(saved_, nullptr)); });
}

void Thread::wait_for_others() {
  using namespace std::chrono_literals;
  // One of them may be waiting for the lock, in the deleter of an array.
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (unlocked_threads > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(100us);
  }
}

void Thread::keep(nb::handle object) {
  if (is_guest_) {
    fail(OD_WRONG_TYPE, "a block that a plugin calls on a context of its own cannot return a ",
         Py_TYPE(object.ptr())->tp_name);
  }
  kept.push_back(nb::borrow(object));
}

// The runtime may hold a mutex here, so the message waits until the call is over.
void Thread::add_warning(void* /*state*/, const char* message) {
  const std::lock_guard lock(warnings_mutex);
  warnings.emplace_back(message);
  has_warnings_ = true;
}

void Thread::report(od_error* error) {
  std::unique_ptr<od_error, void (*)(od_error*)> failure(error, od_error_release);
  std::vector<std::string> messages;
  {
    const std::lock_guard lock(warnings_mutex);
    messages.swap(warnings);
    has_warnings_ = false;
  }
  for (const std::string& message : messages) {
    if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", message.c_str()) != 0) {
      throw nb::python_error();
    }
  }
  opdock::check(api(), failure.release());
}

}  // namespace opdock::python
