// A file's text may hold any bytes, but hosts take names as UTF-8 and messages reach terminals.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opdock::onnx {

// For a message: control characters, and bytes that are not UTF-8, become \xNN.
std::string printable(std::string_view words);

// For a name: each byte that is not UTF-8 becomes U+FFFD.
std::string as_utf8(std::string_view name);

// Applies as_utf8, and adds a number to each name that would then repeat another.
void make_names_distinct(const std::vector<std::string*>& names);

template <class Named>
void make_names_distinct(std::vector<Named>& items) {
  std::vector<std::string*> names;
  names.reserve(items.size());
  for (Named& item : items) names.push_back(&item.name);
  make_names_distinct(std::as_const(names));
}

}  // namespace opdock::onnx
