// The process's runtime, each Python thread's context, and the interpreter's lock.
//
// A call keeps the lock until the runtime says that it turns long, so brief calls never pay for it.
// Code between a call of the runtime and `relock` must therefore touch no Python object.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

#include <atomic>

#include "opdock/cpp/runtime.hpp"

namespace opdock::python {

namespace nb = nanobind;

class TracedForward;
class Watch;

// Made on first use, under the policy that `options` gives, if any. It is never released.
const Runtime& runtime(const RuntimeOptions& options = {});
bool has_runtime();

// A Python function or value of the package.
nb::object from_package(const char* module, const char* name);

// Once the interpreter is finalizing, it ends a thread that wants the lock by unwinding its stack.
// That would abort in a noexcept function, so the thread sleeps until the process is gone.
[[noreturn]] void sleep_for_ever();
template <class Work>
auto unless_ended(const Work& work) {
  try {
    return work();
  } catch (abi::__forced_unwind&) {
    sleep_for_ever();
  }
}

class Thread : public ContextScope {
 public:
  // With a context of its own, or as the guest of one that a plugin made.
  explicit Thread(od_context* foreign = nullptr);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  static Thread& current() { return current_ != nullptr ? *current_ : create(); }
  static Thread* current_if_any() { return current_; }
  static uint64_t current_callback_id() { return current_ != nullptr ? current_->callback_id : 0; }

  void unlock() noexcept;
  void relock() noexcept {
    if (saved_ != nullptr) [[unlikely]] {
      take_lock();
    }
  }

  // Follows each call of a C function that takes the context.
  void check(od_error* error) {
    relock();
    next_look_ = 0;
    if (error != nullptr || interrupt_ != nullptr || has_warnings_.load(std::memory_order_relaxed))
        [[unlikely]] {
      report(error);
    }
  }

  // If a signal's handler has raised an exception during the last call, this makes it Python's.
  bool restore_interrupt() noexcept;
  // In a forked child, whichever thread has forked is the one that handles signals.
  static void become_main() noexcept;

  // Keeps an object that is the result of a forward alive, until `kept` is cut back.
  void keep(nb::handle object);

  // Returns once no thread is in the runtime without the lock, or after some seconds.
  static void wait_for_others();
  static void add_warning(void* state, const char* message);
  // Seeds this thread, and those that have yet to make their first call.
  void seed_all(uint64_t seed);

  std::vector<nb::object> kept;
  PyObject* raised = nullptr;  // owned: a callback's exception, on its way through the runtime
  int callback_depth = 0;
  uint64_t callback_id = 0;  // of the innermost run of a callback; 0 outside any
  Watch* called = nullptr;   // of the innermost block that Python has called outside a trace
  TracedForward* traced_forward = nullptr;
  bool is_writing = false;  // into a tensor, which an interrupt would leave half written

 private:
  static Thread& create();
  static int32_t is_interrupted(void* self) noexcept;
  void run_signal_handlers() noexcept;
  void take_lock() noexcept;
  void report(od_error* error);

  static inline thread_local Thread* current_ = nullptr;
  static inline std::atomic<bool> has_warnings_{false};
  bool is_guest_;
  Thread* outer_;
  PyThreadState* saved_ = nullptr;
  PyObject* interrupt_ = nullptr;  // owned
  int64_t next_look_ = 0;          // for signals, in nanoseconds; 0 until the call turns long
  uint32_t brief_kernels_ = 0;
};

// Runs work(), which uses the C++ wrappers and no Python object.
template <class Work>
auto in_runtime(const Work& work) {
  struct Relock {
    Thread& thread = Thread::current();
    ~Relock() { thread.relock(); }
  } scope;
  if constexpr (std::is_void_v<decltype(work())>) {
    work();
    scope.thread.check(nullptr);
  } else {
    auto result = work();
    scope.thread.check(nullptr);
    return result;
  }
}

// While it lives, a callback from the runtime holds the lock, and Python's calls use `context`.
class InCallback {
 public:
  explicit InCallback(od_context* context) : thread_(Thread::current_if_any()) {
    if (thread_ == nullptr || thread_->get() != context) [[unlikely]] {
      guest_ = std::make_unique<Guest>(context);
      thread_ = &guest_->thread;
    }
    thread_->relock();
    ++thread_->callback_depth;
    outer_id_ = std::exchange(thread_->callback_id, ++last_id_);
  }
  InCallback(const InCallback&) = delete;
  InCallback& operator=(const InCallback&) = delete;
  ~InCallback() {
    --thread_->callback_depth;
    thread_->callback_id = outer_id_;
  }

  Thread& thread() const { return *thread_; }

 private:
  struct Guest {
    explicit Guest(od_context* context) : thread(context) {}
    nb::gil_scoped_acquire lock;
    Thread thread;
  };

  static inline uint64_t last_id_ = 0;
  Thread* thread_;
  std::unique_ptr<Guest> guest_;
  uint64_t outer_id_;
};

// Gives a variable another value for as long as it lives.
template <class T>
class Assigned {
 public:
  Assigned(T& variable, std::type_identity_t<T> value)
      : variable_(variable), old_(std::exchange(variable, value)) {}
  Assigned(const Assigned&) = delete;
  Assigned& operator=(const Assigned&) = delete;
  ~Assigned() { variable_ = old_; }

 private:
  T& variable_;
  T old_;
};

}  // namespace opdock::python
