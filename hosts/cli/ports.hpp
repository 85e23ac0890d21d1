// A model's ports in a few lines, however many they are.
#pragma once

#include <functional>

#include "opdock/cpp/value.hpp"

namespace opdock::cli {

// `ports` are maps with a "name", and `type_of` gives the rest of each one's line. Those of one
// type whose names differ only in a number share a line: "past.{0..29}.key".
std::vector<std::string> port_lines(const Value& ports,
                                    const std::function<std::string(const Value& port)>& type_of);

// The same, for ports that have a "dtype" and a "shape".
std::vector<std::string> tensor_lines(const Value& tensors);

}  // namespace opdock::cli
