// Matching the names that a policy gives, in which `*` stands for any run of characters.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace opdock::registry {

bool matches(std::string_view pattern, std::string_view name);
bool matches_any(std::span<const std::string> patterns, std::string_view name);

// Whether one of them matches some consecutive parts of a path such as "Net.encoder.dense".
bool matches_within(std::span<const std::string> patterns, std::string_view path, char separator);

}  // namespace opdock::registry
