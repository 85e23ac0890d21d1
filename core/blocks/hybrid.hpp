// The traces of one hybridized block, and the choice among them for each call. Thread-safe.
#pragma once

#include <map>

#include "core/blocks/block_trace.hpp"
#include "core/blocks/trace_cache.hpp"

namespace opdock::core {

class Hybrid {
 public:
  explicit Hybrid(Block& block) : block_(block), folds_(std::make_shared<Folds>()) {}
  // For a part of the forward of `whole`.
  Hybrid(Hybrid& whole, const od_part_def& part)
      : block_(whole.block_), part_(part), folds_(whole.folds_) {}

  // Runs the call and returns true if it is at the size that a trace was made at, and that trace's
  // plan is up to date.
  [[gnu::always_inline]] bool run_if_planned(Context& context, std::span<const od_value> arguments,
                                             const Outputs* outputs, od_value& result) {
    const Ref<const TraceCache::Entries> entries = cache_.entries();
    for (const EntryRef& entry : entries->list) {
      const Traced& traced = *entry->traced;
      const size_t count = traced.guard.leaf_count();
      std::array<Tensor*, 32> leaves;
      if (count > leaves.size() || !traced.guard.admits(context, arguments, leaves.data()))
        continue;
      if (!entry->first.source ||
          entry->checked_at.load(std::memory_order_relaxed) != context.runtime().block_epoch()) {
        break;
      }
      cache_.count_hit(*entry);
      result = run(context, traced, entry->first, {leaves.data(), count}, outputs);
      return true;
    }
    return false;
  }

  // Any call. As Block::call.
  od_value call(const Invocation& call);
  // It lives as long as this does.
  Hybrid& part(const od_part_def& part);
  void forget();

  // For the backward of one size of a forward. Only that of the first size counts as a trace.
  void plan_one_size(bool is_first) {
    follows_sizes_ = false;
    counts_traces_ = is_first;
  }

 private:
  using Entry = TraceCache::Entry;
  using EntryRef = Ref<Entry>;
  class Attempt;
  class Tracing;

  [[gnu::always_inline]] static od_value run(Context& context, const Traced& traced,
                                             const Binding& binding, Inputs arguments,
                                             const Outputs* outputs) {
    if (outputs != nullptr || !is_bare_tensor(traced.result.get()))
      return run_to_structure(context, traced, binding, arguments, outputs);
    TensorRef result;
    binding.run(context, arguments, {&result, 1});
    return {nullptr, OD_TENSOR, 0, {.tensor = result.detach()}};
  }
  static od_value run_to_structure(Context& context, const Traced& traced, const Binding& binding,
                                   Inputs arguments, const Outputs* outputs);
  // The last segment, whose `arguments` end with the live parameters.
  static od_value finish(const Invocation& call, const Traced& traced, const Bound& bound,
                         Inputs arguments);

  od_value forward(Context& context, std::span<const od_value> arguments);
  od_value run_eagerly(const Invocation& call);
  od_value call_with_real_leaves(const Invocation& old);
  EntryRef refresh(Context& context, const EntryRef& entry);
  void warn(Context& context, std::string_view cause);

  Block& block_;
  std::optional<od_part_def> part_;
  std::shared_ptr<Folds> folds_;
  TraceCache cache_;
  bool follows_sizes_ = true;
  bool counts_traces_ = true;
  std::atomic<bool> warned_{false};
  std::mutex parts_mutex_;
  std::map<std::pair<void*, uintptr_t>, std::unique_ptr<Hybrid>> parts_;
};

// One call's way through the traces that may stand in for it.
class Hybrid::Attempt {
 public:
  Attempt(Hybrid& hybrid, const Invocation& call)
      : hybrid_(hybrid), call_(call), random_counter_(call.context.random_counter) {}

  // None if a guard of the trace fails. The segments that have run by then do not run again for
  // another trace that starts with the same ones.
  std::optional<od_value> run(const Entry& entry, std::span<const TensorRef> live);
  // The segments that have run, after which forward is to run from the start.
  std::vector<PlannedSegmentRef> undo();

 private:
  Hybrid& hybrid_;
  const Invocation& call_;
  uint64_t random_counter_;
  std::optional<Carried> carried_;
  std::vector<PlannedSegmentRef> done_;
  OwnedValue last_cut_;  // what it gave
};

// Runs forward for a call that has no trace yet, and leaves one.
class Hybrid::Tracing {
 public:
  // `relatives` differ from the call only in sizes. `prefix` are the segments of theirs that hold.
  Tracing(Hybrid& hybrid, const Invocation& call, std::span<const EntryRef> relatives,
          std::vector<PlannedSegmentRef> prefix);

  od_value run();
  // Has all calls of the family run eagerly from now on.
  od_value give_up(std::string_view cause);

 private:
  void open(BlockTrace& trace);
  OwnedValue run_segment(const BlockTrace& trace, Segment segment);
  std::shared_ptr<Templates> templates_for(const Segment& segment) const;
  [[noreturn]] void rethrow(const BlockTrace& trace, const Error& error) const;
  od_value plan(std::optional<BlockTrace>& trace);

  Hybrid& hybrid_;
  const Invocation& call_;
  Context& context_;
  std::span<const EntryRef> relatives_;
  std::vector<PlannedSegmentRef> prefix_;
  std::shared_ptr<Traced> traced_;
  EntryRef entry_;
  Carried carried_;
};

}  // namespace opdock::core
