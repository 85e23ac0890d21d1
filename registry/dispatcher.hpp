// Chooses and caches a selection for each call, under one policy, set of plugins and thread count.
// To change any of those, make another. Thread-safe.
#pragma once

#include <functional>
#include <set>

#include "registry/catalog.hpp"
#include "registry/policy_check.hpp"
#include "registry/selection_cache.hpp"

namespace opdock::registry {

class Dispatcher {
 public:
  struct Surroundings {
    const od_api* api;
    const od_thread_pool* host_pool;  // or null
    int threads;                      // 0 for the policy's
    std::function<void(const std::string&)> warn;
    std::atomic<int64_t>* misses;
    bool wants_real_time = false;  // where a call has offers that are safe for it, no others count
  };

  // Throws as check_policy does. It is for the caller to warn of the problems.
  Dispatcher(Policy policy, Catalog catalog, Surroundings surroundings);

  // The same policy and plugins, for work that stays on the caller's thread.
  std::shared_ptr<Dispatcher> on_one_thread(bool wants_real_time) const;

  bool wants_real_time() const { return surroundings_.wants_real_time; }
  const od_api* api() const { return surroundings_.api; }
  const Policy& policy() const { return policy_; }
  const Catalog& catalog() const { return catalog_; }
  const od_machine& machine() const { return machine_; }
  const od_thread_pool& pool() const { return pool_; }
  const std::vector<Problem>& problems() const { return problems_; }

  // The rules that might decide a single call of `op` there. Those of a backend that could take it
  // only in a partition are left out, as are optional ones whose backend has no kernel for it.
  Rules rules_for(std::string_view op, ScopeId scope) const;

  // Throws OD_UNSUPPORTED, with every kernel's reason, if nothing that is allowed can run the call.
  SelectionRef select(const Call& call);
  void forget_selections() { cache_.clear(); }

  // Applies the policy's `reorder` to one that the core itself is about to make.
  void permit_reorder(const Operator& op, const Descriptor& operand, std::string_view why);

  void warn(const std::string& message) const { surroundings_.warn(message); }
  // Warns, unless it already has about `topic`.
  void warn_once(const std::string& topic, const std::string& message);

 private:
  Policy policy_;
  Catalog catalog_;
  Surroundings surroundings_;
  od_thread_pool pool_;
  od_machine machine_;
  std::vector<Problem> problems_;
  SelectionCache cache_;
  std::mutex warned_mutex_;
  std::set<std::string> warned_;
};

}  // namespace opdock::registry
