// For work that must not be left half done.
#pragma once

#include "core/context.hpp"

namespace opdock::core {

// While it lives, the host cannot cancel the context's calls.
class Uninterrupted {
 public:
  explicit Uninterrupted(Context& context)
      : context_(context), is_cancelled_(std::exchange(context.is_cancelled, nullptr)) {}
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted() { context_.is_cancelled = is_cancelled_; }

 private:
  Context& context_;
  int32_t (*is_cancelled_)(void* state);
};

}  // namespace opdock::core
