// JSON, as values.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::core {

// Maps keep their order and any repeated keys. Throws OD_BAD_FILE.
Value parse_json(std::string_view json);

// Of a value without tensors. Bytes that are not UTF-8 become U+FFFD.
std::string to_json(const Value& value);

}  // namespace opdock::core
