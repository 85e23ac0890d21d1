#include "native/thread.hpp"

#include <unistd.h>

#include <chrono>
#include <ctime>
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

// Handlers run between the kernels of a call only once it has lasted this long.
constexpr int64_t kBetweenLooks = 20'000'000;

// Good to a few milliseconds, and read without a system call.
int64_t coarse_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// While a signal's handler runs within a call: where the context for its own calls goes.
thread_local std::unique_ptr<Thread>* handlers_thread = nullptr;

}  // namespace

const Runtime& runtime(const RuntimeOptions& options) {
  if (the_runtime != nullptr) return *the_runtime;
  RuntimeOptions own = options;
  own.warn = Thread::add_warning;
  own.plugin_path = nb::bytes(from_package("_plugin_packages", "search_path")()).c_str();
  if (the_runtime == nullptr) {
    the_runtime = std::make_unique<Runtime>(own).release();
    from_package("_operators", "add_waiting")();
  } else if (!own.policy_file.empty()) {  // another thread came first, during those imports
    the_runtime->configure(own.policy_file);
  } else if (!own.policy_text.empty()) {
    the_runtime->configure_text(own.policy_text);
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
  if (gettid() == getpid()) od_context_cancel_when(get(), is_interrupted, this);
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  // When a signal comes must not decide the random numbers of later threads.
  seed(handlers_thread != nullptr ? ~last_seed : last_seed + kGoldenRatio * threads_since_seed++);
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
  python::runtime();  // which may run Python, and so give this thread its context
  if (current_ != nullptr) return *current_;
  std::unique_ptr<Thread>& place = handlers_thread != nullptr ? *handlers_thread : own;
  place = std::make_unique<Thread>();
  return *place;
}

void Thread::become_main() noexcept {
  if (current_ != nullptr && !current_->is_guest_) {
    od_context_cancel_when(current_->get(), is_interrupted, current_);
  }
}

int32_t Thread::is_interrupted(void* self) noexcept {
  constexpr uint32_t kBriefKernelsBetweenClocks = 64;
  Thread& thread = *static_cast<Thread*>(self);
  // It stays so until Python has it, in case a plugin passes over the error.
  if (thread.interrupt_ != nullptr) return 1;
  if (thread.saved_ == nullptr && ++thread.brief_kernels_ % kBriefKernelsBetweenClocks != 0) {
    return 0;
  }
  const int64_t now = coarse_nanoseconds();
  if (thread.next_look_ == 0) thread.next_look_ = now + kBetweenLooks;
  if (now < thread.next_look_ || thread.is_writing) return 0;

  const bool was_unlocked = thread.saved_ != nullptr;
  thread.relock();
  const int64_t waited = coarse_nanoseconds() - now;
  thread.run_signal_handlers();
  // Waiting for a busy thread to yield the lock may take a twentieth of the time.
  thread.next_look_ =
      coarse_nanoseconds() + std::clamp(20 * waited, kBetweenLooks, 25 * kBetweenLooks);
  if (was_unlocked) thread.unlock();
  return thread.interrupt_ != nullptr ? 1 : 0;
}

// This context is in the middle of a call, so a handler that uses the runtime gets another.
void Thread::run_signal_handlers() noexcept {
  std::unique_ptr<Thread> spare;
  const Assigned place(handlers_thread, &spare);
  const Assigned hidden(current_, nullptr);
  if (PyErr_CheckSignals() != 0) interrupt_ = Py_NewRef(nb::python_error().value().ptr());
  spare.reset();
}

bool Thread::restore_interrupt() noexcept {
  PyObject* exception = std::exchange(interrupt_, nullptr);
  if (exception == nullptr) return false;
  PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
  return true;
}

void Thread::seed_all(uint64_t seed) {
  last_seed = seed;
  threads_since_seed = 1;
  ContextScope::seed(seed);
}

void Thread::unlock() noexcept {
  if (saved_ != nullptr) return;
  if (next_look_ == 0) next_look_ = coarse_nanoseconds() + kBetweenLooks;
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
  if (restore_interrupt()) throw nb::python_error();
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
