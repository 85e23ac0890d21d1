#include "registry/spelling.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "opdock/cpp/layout.hpp"

namespace opdock::registry {
namespace {

constexpr size_t kMostListed = 16;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string listed(std::span<const std::string> names) {
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + name;
  return list;
}

std::string suggestion(std::string_view name, std::span<const std::string> choices) {
  if (choices.empty()) return "; there are none";
  const std::string wanted = lowercase(name.substr(0, 256));
  const auto distance = [&](const std::string& choice) {
    return edit_distance(wanted, lowercase(choice));
  };
  const std::string& nearest = *std::ranges::min_element(choices, {}, distance);
  if (distance(nearest) <= std::max<size_t>(1, std::max(wanted.size(), nearest.size()) / 2)) {
    return text("; did you mean \"", nearest, "\"?");
  }
  return text("; expected one of: ", listed(choices.first(std::min(choices.size(), kMostListed))),
              choices.size() > kMostListed ? ", ..." : "");
}

std::string lowercase(std::string_view name) {
  std::string lowered(name);
  std::ranges::transform(lowered, lowered.begin(), detail::lower);
  return lowered;
}

std::string_view trimmed(std::string_view name) {
  const size_t first = name.find_first_not_of(" \t");
  if (first == std::string_view::npos) return "";
  return name.substr(first, name.find_last_not_of(" \t") - first + 1);
}

}  // namespace opdock::registry
