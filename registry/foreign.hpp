// Reading what hosts and plugins hand over.
#pragma once

#include <algorithm>
#include <cstring>
#include <exception>

#include "opdock/cpp/error.hpp"

namespace opdock::registry {

// By value, unlike `fail`, so that a check that passes stores nothing.
[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_argument(const char* before,
                                                                   const char* what,
                                                                   const char* after) {
  fail(OD_INVALID_ARGUMENT, before, what, after);
}

template <class T>
T* given(T* pointer, const char* what) {
  if (pointer == nullptr) refuse_argument("", what, " is null");
  return pointer;
}

template <class T>
std::span<T> given(T* array, int64_t count, const char* what) {
  if (count < 0) refuse_argument("the count of ", what, " is negative");
  if (array == nullptr && count > 0) refuse_argument("", what, " are null");
  return {array, static_cast<size_t>(count)};
}

inline std::string or_empty(const char* string) { return string != nullptr ? string : ""; }

// A flag that was ignored here could never be given a meaning later.
inline void check_flags(uint32_t flags, uint32_t known, const char* what) {
  if ((flags & ~known) != 0) {
    fail(OD_INVALID_ARGUMENT, "unknown flags in ", what, ": ", flags & ~known);
  }
}

// A copy of a struct that may be from an earlier or a later ABI. Fields that it lacks are zero.
template <class Struct>
Struct read_sized(const Struct* foreign, const char* what) {
  const size_t size = given(foreign, what)->struct_size;
  if (size < sizeof(uint64_t)) fail(OD_INVALID_ARGUMENT, "struct_size is not set in ", what);
  Struct own{};
  if (size >= sizeof own) {
    own = *foreign;
  } else if (size % alignof(Struct) == 0) {
    std::memcpy(&own, foreign, size);
  } else {
    refuse_argument("struct_size is wrong in ", what, "");
  }
  if constexpr (requires { own.reserved; }) {
    if (own.reserved != 0) refuse_argument("`reserved` is not zero in ", what, "");
  }
  own.struct_size = sizeof own;
  return own;
}

// Takes over a callback's error, and throws it with `where` in front.
[[noreturn, gnu::cold]] inline void rethrow(const od_api* api, od_error* error,
                                            std::string_view where) {
  const std::unique_ptr<od_error, void (*)(od_error*)> owner(error, api->error_release);
  fail(api->error_code(error), where, ": ", api->error_message(error));
}

// The functions that a callback answers through return nothing. Their first mistake is kept, and
// thrown once the callback has returned.
class Collector {
 public:
  template <class Body>
  void collect(const Body& body) noexcept {
    try {
      if (!mistake_) body();
    } catch (...) {
      mistake_ = std::current_exception();
    }
  }

 protected:
  void throw_mistake() const {
    if (mistake_) std::rethrow_exception(mistake_);
  }

 private:
  std::exception_ptr mistake_;
};

}  // namespace opdock::registry
