// Helping with names that are almost right.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace opdock::registry {

// "a, b, c"
std::string listed(std::span<const std::string> names);

// The end of an error about `name`: `; did you mean "x"?`, or else what the choices are.
std::string suggestion(std::string_view name, std::span<const std::string> choices);

std::string lowercase(std::string_view name);
// Without the spaces and tabs around it.
std::string_view trimmed(std::string_view name);

}  // namespace opdock::registry
