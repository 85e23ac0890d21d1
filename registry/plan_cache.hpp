// A bounded cache of plans, which drops the least recently used. Thread-safe.
#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "registry/plan.hpp"

namespace opdock::registry {

class PlanCache {
 public:
  PlanRef find(const Call& call);
  void insert(PlanRef plan);

 private:
  using Order = std::list<PlanRef>;

  std::mutex mutex_;
  Order order_;  // the most recent first
  std::unordered_multimap<uint64_t, Order::iterator> index_;
};

}  // namespace opdock::registry
