// The traces that a block keeps, and when it may make another. Thread-safe.
#pragma once

#include "core/base/published.hpp"
#include "core/blocks/dependencies.hpp"
#include "core/blocks/extras.hpp"
#include "core/blocks/planned_segment.hpp"
#include "core/tracing/guard.hpp"

namespace opdock::core {

// What one run of forward has left. It never changes.
struct Traced {
  Guard guard;
  Dependencies dependencies;
  uint64_t family;                            // the same for calls that differ only in sizes
  std::vector<PlannedSegmentRef> segments{};  // none if such calls run eagerly
  OwnedValue result{};                        // with null tensors
  std::optional<Extras> extras{};
  bool is_open = false;   // it may hold at other sizes
  bool is_cheap = false;  // it shares a template with the traces of other sizes
  int64_t bytes = 0;      // of its plan
};

class TraceCache {
 public:
  // A trace, and the parameters as they were last seen.
  struct Entry : registry::Counted<Entry> {
    std::shared_ptr<const Traced> traced;
    std::vector<TensorRef> parameters;
    // At the size that it was traced at. Empty unless that is all that such a call needs.
    Binding first;
    std::atomic<uint64_t> checked_at{0};  // the runtime's block epoch
    std::atomic<int64_t> used_at{0};      // see hits_
  };
  using EntryRef = Ref<Entry>;

  // Never changed once published, so that a call searches it without a lock. The newest is first.
  struct Entries : registry::Counted<Entries> {
    std::vector<EntryRef> list;
  };

  TraceCache() { forget(); }

  Ref<const Entries> entries() const { return entries_.get(); }
  void count_hit(Entry& entry) {
    const int64_t hits = hits_.load(std::memory_order_relaxed) + 1;
    hits_.store(hits, std::memory_order_relaxed);
    entry.used_at.store(hits, std::memory_order_relaxed);
  }

  // Whether a call may be traced that differs from `relatives` only in sizes.
  bool may_trace(const Context& context, std::span<const EntryRef> relatives);
  // `fresh` may be null.
  void replace(const Context& context, std::span<const EntryRef> old, EntryRef fresh);
  void forget();

 private:
  Published<const Entries> entries_;
  std::atomic<int64_t> hits_{0};  // roughly: racing calls may count as one
  std::mutex mutex_;              // held to replace the entries, and for the two below
  int64_t credit_ = 0;            // towards an eviction
  int64_t credited_hits_ = 0;
};

}  // namespace opdock::core
