// Errors as exceptions, and the two conversions at the C boundary.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "opdock/opdock.h"

namespace opdock {

using Ints = std::span<const int64_t>;
using Reals = std::span<const double>;

namespace detail {

// Messages are rare and their sources many, so none of this is inlined.
[[gnu::noinline]] inline void append(std::string& text, std::string_view part) { text += part; }
[[gnu::noinline]] inline void append(std::string& text, const char* part) { text += part; }
[[gnu::noinline]] inline void append(std::string& text, char part) { text += part; }

template <class Number>
requires std::is_arithmetic_v<Number>
[[gnu::noinline]] void append(std::string& text, Number part) { text += std::to_string(part); }

[[gnu::noinline]] inline void append(std::string& text, Ints shape) {
  append(text, '(');
  for (size_t i = 0; i < shape.size(); ++i) {
    append(text, i == 0 ? "" : ", ");
    append(text, shape[i]);
  }
  append(text, ')');
}

}  // namespace detail

// Joins strings, numbers and shapes into a message.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string joined;
  (detail::append(joined, parts), ...);
  return joined;
}

class Error : public std::runtime_error {
 public:
  Error(od_code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  od_code code() const { return code_; }

 private:
  od_code code_;
};

namespace detail {

// Literals of every length are one type, so that calls share their code.
template <class Part>
using Passed = std::conditional_t<std::is_class_v<Part>, const Part&, std::decay_t<const Part>>;

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(od_code code,
                                                               const std::string& message) {
  throw Error(code, message);
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void throw_joined(od_code code, Parts... parts) {
  throw_error(code, text(parts...));
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_taken(const od_api* api, od_error* error) {
  const std::unique_ptr<od_error, void (*)(od_error*)> owner(error, api->error_release);
  throw_error(api->error_code(error), api->error_message(error));
}

}  // namespace detail

// Throws an Error whose message is text(parts...).
template <class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(od_code code, const Parts&... parts) {
  detail::throw_joined<detail::Passed<Parts>...>(code, parts...);
}

// Takes over a C function's error, if any, and throws it.
inline void check(const od_api* api, od_error* error) {
  if (error != nullptr) detail::throw_taken(api, error);
}

// The exception being handled, as a C error.
[[gnu::cold, gnu::noinline]] inline od_error* current_error(const od_api* api) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return api->error_create(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return api->error_create(OD_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return api->error_create(OD_FAILED, error.what());
  } catch (...) {
    return api->error_create(OD_FAILED, "an exception of unknown type was thrown");
  }
}

// Runs `body` for a C caller: no exception gets out.
template <class Body>
od_error* guard(const od_api* api, Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_error(api);
  }
}

// A zeroed ABI struct that knows its size.
template <class Struct>
constexpr Struct sized() {
  Struct value{};
  value.struct_size = sizeof(Struct);
  return value;
}

}  // namespace opdock
