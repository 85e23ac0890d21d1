// JSON, as values.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::core {

// Two bytes of text make a value of 150, so the text's size alone is no bound.
inline constexpr int64_t kMostJsonValues = int64_t{1} << 20U;

// How many values parse_json would find in its text.
int64_t count_json_values(const Value& value);

// Maps keep their order and any repeated keys. Throws OD_BAD_FILE.
Value parse_json(std::string_view json);

// Of a value without tensors. Bytes that are not UTF-8 become U+FFFD.
std::string to_json(const Value& value);

// A name from a file, for a message: with its control characters spelled out as JSON does.
std::string escaped(const std::string& name);

}  // namespace opdock::core
