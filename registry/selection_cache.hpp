// A cache of selections, bounded in their number and in the bytes of their prepared kernels. It
// drops the least recently used. Thread-safe.
#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "registry/selection.hpp"

namespace opdock::registry {

class SelectionCache {
 public:
  SelectionRef find(const Call& call);
  void insert(SelectionRef selection);
  void clear();

 private:
  using Order = std::list<SelectionRef>;

  std::mutex mutex_;
  Order order_;  // the most recent first
  std::unordered_multimap<uint64_t, Order::iterator> index_;
  int64_t bytes_ = 0;
};

}  // namespace opdock::registry
