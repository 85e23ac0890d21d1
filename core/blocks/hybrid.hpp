// The traces of one hybridized block, and the choice among them for each call. Thread-safe.
#pragma once

#include "core/base/published.hpp"
#include "core/blocks/dependencies.hpp"
#include "core/blocks/extras.hpp"
#include "core/plans/compiled.hpp"
#include "core/tracing/guard.hpp"

namespace opdock::core {

class Hybrid {
 public:
  explicit Hybrid(Block& block) : block_(block) { forget(); }

  // Runs the call and returns true if it has a plan that is up to date, as nearly every call has.
  [[gnu::always_inline]] bool run_if_planned(Context& context, std::span<const od_value> arguments,
                                             const Outputs* outputs, od_value& result) {
    const Ref<const Entries> entries = entries_.get();
    for (const EntryRef& entry : entries->list) {
      const Traced& traced = *entry->traced;
      const size_t count = traced.guard.leaf_count();
      std::array<Tensor*, 32> leaves;
      if (count > leaves.size() || !traced.guard.admits(context, arguments, leaves.data()))
        continue;
      if (!traced.is_plain ||
          entry->checked_at.load(std::memory_order_relaxed) != context.runtime().block_epoch()) {
        break;
      }
      count_hit(*entry);
      result = run(context, *entry, {leaves.data(), count}, outputs);
      return true;
    }
    return false;
  }

  // Any call. As Block::call.
  od_value call(const Invocation& call);
  void forget();

 private:
  // What is known about one signature. It never changes.
  struct Traced {
    Guard guard;
    Dependencies dependencies;
    std::optional<Compiled> compiled{};  // none if such calls run eagerly
    OwnedValue result{};                 // with null tensors
    std::optional<Extras> extras{};
    bool is_plain = false;  // compiled, and without extras
  };

  // A trace, and the constants folded from the current parameters.
  struct Entry : registry::Counted<Entry> {
    std::shared_ptr<const Traced> traced;
    std::vector<TensorRef> parameters;
    Constants constants;
    std::atomic<uint64_t> checked_at{0};  // the runtime's block epoch
    std::atomic<int64_t> used_at{0};      // see hits_
  };
  using EntryRef = Ref<Entry>;

  // Never changed once published, so that a call searches it without a lock.
  struct Entries : registry::Counted<Entries> {
    std::vector<EntryRef> list;
  };

  void count_hit(Entry& entry) {
    const int64_t hits = hits_.load(std::memory_order_relaxed) + 1;
    hits_.store(hits, std::memory_order_relaxed);
    entry.used_at.store(hits, std::memory_order_relaxed);
  }

  [[gnu::always_inline]] static od_value run(Context& context, const Entry& entry, Inputs leaves,
                                             const Outputs* outputs) {
    if (outputs != nullptr || !is_bare_tensor(entry.traced->result.get())) {
      return run_to_structure(context, entry, leaves, outputs);
    }
    TensorRef result;
    entry.traced->compiled->run(context, entry.constants, leaves, {&result, 1});
    return {nullptr, OD_TENSOR, 0, {.tensor = result.detach()}};
  }
  static od_value run_to_structure(Context& context, const Entry& entry, Inputs leaves,
                                   const Outputs* outputs);

  static od_value run_with_extras(const Invocation& call, const Entry& entry,
                                  std::span<const TensorRef> live);

  EntryRef find(const Invocation& call);
  EntryRef refresh(Context& context, const EntryRef& entry);
  void replace(const Context& context, const EntryRef& old, EntryRef fresh);
  bool may_trace(const Context& context);

  od_value call_with_real_leaves(const Invocation& old);
  od_value trace(const Invocation& call);
  void warn(Context& context, std::string_view cause);

  Block& block_;
  Folds folds_;
  Published<const Entries> entries_;
  std::atomic<int64_t> hits_{0};  // roughly: racing calls may count as one
  std::mutex mutex_;              // held to replace the entries, and for the two below
  int64_t credit_ = 0;            // towards an eviction
  int64_t credited_hits_ = 0;
  std::atomic<bool> warned_{false};
};

}  // namespace opdock::core
