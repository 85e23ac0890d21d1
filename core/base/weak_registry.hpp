// Finds objects by a key, for as long as something else keeps them. Thread-safe.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace opdock::core {

class WeakRegistry {
 public:
  void add(const std::string& key, const std::shared_ptr<const void>& object) {
    const std::lock_guard lock(mutex_);
    std::erase_if(objects_, [](const auto& entry) { return entry.second.expired(); });
    objects_.emplace(key, object);
  }

  // The latest last.
  std::vector<std::shared_ptr<const void>> find(const std::string& key) const {
    std::vector<std::shared_ptr<const void>> found;
    const std::lock_guard lock(mutex_);
    for (auto [at, end] = objects_.equal_range(key); at != end; ++at) {
      if (auto object = at->second.lock()) found.push_back(std::move(object));
    }
    return found;
  }

 private:
  mutable std::mutex mutex_;
  std::multimap<std::string, std::weak_ptr<const void>> objects_;
};

}  // namespace opdock::core
