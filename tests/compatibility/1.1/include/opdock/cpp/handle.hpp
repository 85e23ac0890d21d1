// Shared ownership of a C handle, together with the table that it came from.
#pragma once

#include <utility>

#include "opdock/opdock.h"

namespace opdock::detail {

template <class Raw, void (*od_api::*Retain)(Raw*), void (*od_api::*Release)(Raw*)>
class Handle {
 public:
  Handle() = default;
  // Takes over one reference.
  Handle(const od_api* api, Raw* raw) : api_(api), raw_(raw) {}
  Handle(const Handle& other) : api_(other.api_), raw_(other.raw_) {
    if (raw_ != nullptr) (api_->*Retain)(raw_);
  }
  Handle(Handle&& other) noexcept : api_(other.api_), raw_(other.release()) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(api_, other.api_);
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Handle() {
    if (raw_ != nullptr) (api_->*Release)(raw_);
  }

  explicit operator bool() const { return raw_ != nullptr; }
  const od_api* api() const { return api_; }
  Raw* get() const { return raw_; }
  // Gives the reference to the caller.
  Raw* release() { return std::exchange(raw_, nullptr); }
  // For a function that replaces the handle.
  Raw** slot() { return &raw_; }

 private:
  const od_api* api_ = nullptr;
  Raw* raw_ = nullptr;
};

}  // namespace opdock::detail
