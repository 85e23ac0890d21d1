// A runtime: its plugins, its policy, its memory and its counters. Thread-safe.
#pragma once

#include "core/base/weak_registry.hpp"
#include "core/memory/heap.hpp"
#include "registry/dispatcher.hpp"
#include "registry/loader.hpp"

struct od_runtime {};

namespace opdock::core {

using registry::Dispatcher;

// The standard operators that the core itself calls, or does more for than dispatch.
struct CoreOperators {
  const Operator* broadcast_to;
  const Operator* cast;
  const Operator* concat;
  const Operator* copy;
  const Operator* index;
  const Operator* index_update;
  const Operator* slice;
  const Operator* slice_update;
};

class Runtime : public od_runtime, public Heap {
 public:
  explicit Runtime(const od_runtime_options& options);
  ~Runtime() override;

  // Each of these makes a new dispatcher, or throws and changes nothing. The old one stays, with
  // all that was planned under it, if the new one would be the same.
  void configure(const char* policy_file, const char* policy_text);
  void set_threads(int threads);
  void load_plugin(const std::string& path);
  void add_plugin(const od_plugin_def* definition);

  std::shared_ptr<Dispatcher> dispatcher() const;
  // For a block whose policy amends that of `base`.
  std::shared_ptr<Dispatcher> amend(const Dispatcher& base, const registry::PolicySource& source);
  // Changes whenever the dispatcher does, and is cheaper to ask for.
  uint64_t epoch() const { return epoch_.load(std::memory_order_acquire); }
  // Quicker than through the dispatcher, for the standard operators.
  const Operator& op(std::string_view name) const;

  const Device& cpu() const { return loader_.cpu(); }
  const CoreOperators& ops() const { return ops_; }

  // Changes whenever any block's parameters or children do, or storage is exposed. While it stays
  // the same, a planned call need check none of those.
  uint64_t block_epoch() const { return block_epoch_.load(std::memory_order_acquire); }
  void raise_block_epoch() { block_epoch_.fetch_add(1, std::memory_order_release); }

  // What streams of different blocks may share.
  WeakRegistry& blueprints() { return blueprints_; }

 private:
  std::shared_ptr<Dispatcher> dispatcher_under(const registry::Policy& policy, int threads);
  // `known` has been warned of already; it may be null.
  void warn_of_problems(const Dispatcher& fresh, const Dispatcher* known) const;
  void install(const registry::Policy& policy, int threads, const Dispatcher* known);
  void extend(const std::function<void(const Dispatcher& current)>& add);

  od_runtime_options options_;
  std::optional<od_thread_pool> host_pool_;
  std::string host_pool_name_;
  std::atomic<uint64_t> block_epoch_{0};
  // Plugins come first: prepared kernels go back to them.
  registry::Loader loader_;
  registry::Catalog standard_;
  CoreOperators ops_;
  WeakRegistry blueprints_;

  std::mutex configuring_;  // held through a change, so that readers need not wait for one
  int threads_ = 0;
  mutable std::mutex dispatcher_mutex_;
  std::shared_ptr<Dispatcher> dispatcher_;
  std::atomic<uint64_t> epoch_{0};
};

using RuntimeRef = Ref<Runtime>;

}  // namespace opdock::core
