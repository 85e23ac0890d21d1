// A cache of plans, bounded in their number and in the bytes of their prepared kernels. It drops
// the least recently used. Thread-safe.
#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "registry/selection.hpp"

namespace opdock::registry {

class PlanCache {
 public:
  PlanRef find(const Call& call);
  void insert(PlanRef plan);
  void clear();

 private:
  using Order = std::list<PlanRef>;

  std::mutex mutex_;
  Order order_;  // the most recent first
  std::unordered_multimap<uint64_t, Order::iterator> index_;
  int64_t bytes_ = 0;
};

}  // namespace opdock::registry
