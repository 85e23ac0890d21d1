// Saying where in a model an error arose.
#pragma once

#include "onnx/names.hpp"
#include "opdock/cpp/error.hpp"

namespace opdock::onnx {

inline std::string quote(std::string_view name) { return text('"', printable(name), '"'); }

// Runs `body`, and puts `place()` before the message of any error.
template <class Place, class Body>
auto within(const Place& place, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.code(), place(), ": ", error.what());
  }
}

}  // namespace opdock::onnx
