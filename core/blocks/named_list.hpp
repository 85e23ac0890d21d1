// A map from names that remembers the order in which they were added.
#pragma once

#include <algorithm>
#include <list>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace opdock::core {

// `Handle` is a smart pointer: null stands for absent.
template <class Handle>
class NamedList {
 public:
  using Entry = std::pair<std::string, Handle>;

  Handle find(std::string_view name) const {
    const auto found = index_.find(name);
    return found != index_.end() ? found->second->second : Handle();
  }

  // Null if it is absent. The handle there must not be made null.
  Handle* place_of(std::string_view name) {
    const auto found = index_.find(name);
    return found != index_.end() ? &found->second->second : nullptr;
  }

  // Returns what it replaces.
  Handle set(std::string_view name, Handle handle) {
    const auto found = index_.find(name);
    if (found == index_.end()) {
      if (!handle) return {};
      std::list<Entry> added{{std::string(name), std::move(handle)}};
      index_.emplace(added.front().first, added.begin());
      entries_.splice(entries_.end(), added);
      return {};
    }
    const auto entry = found->second;
    std::swap(entry->second, handle);
    if (!entry->second) {
      index_.erase(found);
      entries_.erase(entry);
    }
    return handle;
  }

  const std::list<Entry>& entries() const { return entries_; }

  std::vector<std::string> names() const {
    std::vector<std::string> names(entries_.size());
    std::ranges::transform(entries_, names.begin(), &Entry::first);
    return names;
  }

 private:
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace opdock::core
