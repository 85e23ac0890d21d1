// The context that calls on this thread go through.
#pragma once

#include <atomic>
#include <utility>

#include "opdock/cpp/error.hpp"

namespace opdock {

// Makes a borrowed context the thread's current one, until it is destroyed. Scopes nest. A shared
// library that hides its symbols has a current context of its own.
class ContextScope {
 public:
  ContextScope(const od_api* api, od_context* context)
      : api_(api), context_(context), outer_(std::exchange(innermost(), this)) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    ContextScope** link = &innermost();
    while (*link != nullptr && *link != this) link = &(*link)->outer_;
    if (*link == this) *link = outer_;
  }

  static ContextScope& current() {
    if (innermost() == nullptr) {
      fail(OD_INVALID_ARGUMENT, "this thread has no context; create an opdock::Context on it");
    }
    return *innermost();
  }

  static ContextScope* current_if_any() { return innermost(); }

  const od_api* api() const { return api_; }
  od_context* get() const { return context_; }
  od_runtime* runtime() const { return api_->context_runtime(context_); }

  const od_operator* op(const char* name) const {
    const od_operator* op = nullptr;
    check(api_, api_->runtime_operator(runtime(), name, &op));
    return op;
  }
  const od_device* device(const std::string& name) const {
    const od_device* device = nullptr;
    check(api_, api_->runtime_device(runtime(), name.c_str(), &device));
    return device;
  }

  void wait() const { check(api_, api_->context_wait(context_)); }
  void set_queue(const std::string& device_name, void* native_queue) const {
    check(api_, api_->context_set_queue(context_, device(device_name), native_queue));
  }
  void* queue(const std::string& device_name) const {
    void* native_queue = nullptr;
    check(api_, api_->context_queue(context_, device(device_name), &native_queue));
    return native_queue;
  }
  void seed(uint64_t seed) const { api_->context_seed(context_, seed); }
  uint64_t random() const { return api_->context_random(context_); }
  void set_training(bool training) const { api_->context_set_training(context_, training ? 1 : 0); }
  bool training() const { return api_->context_training(context_) != 0; }
  void set_recording(bool recording) const {
    api_->context_set_recording(context_, recording ? 1 : 0);
  }
  bool recording() const { return api_->context_recording(context_) != 0; }
  bool is_tracing() const { return api_->context_is_tracing(context_) != 0; }
  void abandon_trace(const std::string& cause) const {
    check(api_, api_->context_abandon_trace(context_, cause.c_str()));
  }

  // Calls stop with OD_CANCELLED while `*flag` is set, which any thread may do. Null stops this.
  void cancel_when(const std::atomic<bool>* flag) const {
    const auto is_set = [](void* state) -> int32_t {
      return static_cast<const std::atomic<bool>*>(state)->load(std::memory_order_relaxed) ? 1 : 0;
    };
    api_->context_cancel_when(context_, flag != nullptr ? +is_set : nullptr,
                              const_cast<std::atomic<bool>*>(flag));
  }

 private:
  static ContextScope*& innermost() {
    thread_local ContextScope* scope = nullptr;
    return scope;
  }

  const od_api* api_;
  od_context* context_;
  ContextScope* outer_;
};

// Names the calls made while it lives, in dispatch records. `label` must outlive it.
class Label {
 public:
  explicit Label(const char* label)
      : context_(ContextScope::current()),
        outer_(context_.api()->context_swap_label(context_.get(), label)) {}
  Label(const Label&) = delete;
  Label& operator=(const Label&) = delete;
  ~Label() { context_.api()->context_swap_label(context_.get(), outer_); }

 private:
  const ContextScope& context_;
  const char* outer_;
};

}  // namespace opdock
