// The backward of a hybridized block. The tape that its trace left is kept, and is itself run as a
// hybridized block: over what the forward's plan has saved, and the upstream gradients.
#pragma once

#include "core/blocks/block.hpp"
#include "core/gradients/tape_entry.hpp"
#include "core/plans/templates.hpp"

namespace opdock::core {

// Immutable, and shared by threads.
class PlannedBackward : public std::enable_shared_from_this<PlannedBackward> {
 public:
  // Where a tracked operand entered the trace.
  struct Entrance {
    Ref<TapeEntry> gate;
    EdgeId edge;
    size_t operand;
    bool is_parameter;
  };

  // `outputs` has the link of each of the graph's results. What the entries need becomes further
  // ones.
  PlannedBackward(Block& forward, Graph& graph, std::vector<Link> outputs,
                  std::vector<Entrance> entrances);
  // What that gives is only a pattern. This gives the backward of one size of the forward, whose
  // gradient rules are shown the layouts of that size's plan.
  std::shared_ptr<const PlannedBackward> at_size_of(const Instance& instance,
                                                    const Binding& binding) const;
  PlannedBackward(const PlannedBackward& pattern, const Instance& instance, const Binding& binding);

  // Puts one call on the tape. It takes the results that are there to be saved.
  void record(Context& context, Inputs operands, Outputs results) const;

  const std::string& name() const { return name_; }
  // The demand and the gradients are for the entrances, and then for any number of the results.
  void derive(Context& context, const Demand& demand, Outputs gradients) const;
  TensorRef derive_result(Context& context, TapeEntry& call, std::span<const TensorRef> upstream,
                          int32_t result) const;

 private:
  // A gather of a few rows from an entrance that nothing else reads, as an embedding's. Its
  // gradient leaves the plan as those rows, so that a call in a loop does not cost the whole table.
  struct Lookup {
    size_t entrance;
    TapeEntry* gather;
  };

  void find_lookups();
  bool is_reached_through_another(std::span<const TensorRef> upstream, int32_t result) const;
  od_value forward(Context& context, std::span<const od_value> arguments) const;

  void make_block(bool is_first);

  RuntimeRef runtime_;
  std::string name_;
  std::vector<Link> outputs_;
  std::vector<Entrance> entrances_;
  std::vector<TapeEntry*> entries_;
  std::vector<Lookup> lookups_;
  std::unordered_map<EdgeId, size_t> slots_;  // of each saved edge, among them
  BlockRef block_;
  mutable std::atomic<bool> has_sizes_{false};  // of a pattern
};

}  // namespace opdock::core
