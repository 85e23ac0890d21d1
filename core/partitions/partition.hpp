// A subgraph that a plugin has compiled. Plans that have equal ones, with equal constants, share
// it.
#pragma once

#include "core/graph/evaluate.hpp"
#include "core/partitions/subgraph.hpp"

namespace opdock::core {

using registry::Partitioner;

// Thread-safe.
class Partition {
 public:
  // The one that is alive with this recipe, or else a new one that has yet to be compiled.
  // `constants` has a plain tensor for each of the subgraph's.
  static std::shared_ptr<Partition> share(Context& context, const Partitioner& partitioner,
                                          Subgraph subgraph, const EdgeValues& constants);
  // Null once no plan holds it.
  static std::shared_ptr<const Partition> find(const Partitioner& partitioner, int64_t id);
  // Gives a partitioner its table of them.
  static void enroll(Partitioner& partitioner);

  Partition(Context& context, const Partitioner& partitioner, Subgraph subgraph,
            std::string recipe);
  Partition(const Partition&) = delete;
  Partition& operator=(const Partition&) = delete;
  ~Partition();

  int64_t id() const { return id_; }
  const Subgraph& subgraph() const { return subgraph_; }
  const Device& device() const { return device_; }

  // Only the first call that succeeds does anything; the others wait for it. Throws OD_UNSUPPORTED
  // if the plugin refuses.
  void compile(Context& context, const EdgeValues& constants);
  bool is_from_cache() const { return is_from_cache_; }

  // The frame's operands are on the CPU.
  void run(const od_frame& frame) const;

 private:
  void build(Context& context, const EdgeValues& constants);
  void run_on_device(Context& context, od_frame frame) const;

  RuntimeRef runtime_;  // which has the plugin
  const Partitioner& partitioner_;
  const Device& device_;
  int64_t id_;
  Subgraph subgraph_;
  std::string recipe_;
  std::mutex compiling_;
  std::optional<void*> compiled_;
  bool is_from_cache_ = false;
  // A kernel is not told of its caller's context, so transfers use these, and their queues.
  mutable std::mutex idle_mutex_;
  mutable std::vector<std::unique_ptr<Context>> idle_contexts_;
};

}  // namespace opdock::core
