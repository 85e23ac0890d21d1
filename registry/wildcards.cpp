#include "registry/wildcards.hpp"

#include <algorithm>

namespace opdock::registry {

// Not fnmatch, to which the brackets and question marks of a model's labels would mean something.
bool matches(std::string_view pattern, std::string_view name) {
  const size_t first_star = pattern.find('*');
  if (first_star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, first_star))) return false;
  name.remove_prefix(first_star);
  pattern.remove_prefix(first_star + 1);
  for (size_t star = 0; (star = pattern.find('*')) != std::string_view::npos;) {
    const size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
    pattern.remove_prefix(star + 1);
  }
  return name.ends_with(pattern);
}

bool matches_any(std::span<const std::string> patterns, std::string_view name) {
  return std::ranges::any_of(patterns,
                             [&](const std::string& pattern) { return matches(pattern, name); });
}

bool matches_within(std::span<const std::string> patterns, std::string_view path, char separator) {
  const std::string subject = separator + std::string(path) + separator;
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return matches(std::string{'*', separator} + pattern + separator + '*', subject);
  });
}

}  // namespace opdock::registry
