// The traces of one hybridized block, and the choice among them for each call. Thread-safe.
#pragma once

#include "core/graph/compile.hpp"
#include "core/published.hpp"

namespace opdock::core {

class Hybrid {
 public:
  explicit Hybrid(Block& block) : block_(block) { forget(); }

  // As Block::call.
  od_value call(const Invocation& call);
  void forget();

 private:
  // What is known about one signature. It never changes.
  struct Traced {
    Guard guard;
    Dependencies dependencies;
    std::optional<Compiled> compiled{};  // none if such calls run eagerly
    OwnedValue result{};                 // with null tensors
  };

  // That, with the constants that the parameters gave.
  struct Entry : registry::Counted<Entry> {
    std::shared_ptr<const Traced> traced;
    std::vector<TensorRef> parameters;
    Compiled::Constants constants;
    std::atomic<uint64_t> checked_at{0};  // the runtime's block epoch
    std::atomic<int64_t> used_at{0};      // see hits_
  };
  using EntryRef = Ref<Entry>;

  // Never changed once published, so that a call searches it without a lock.
  struct Entries : registry::Counted<Entries> {
    std::vector<EntryRef> list;
  };

  od_value call_uncached(const Invocation& call, const EntryRef& stale);
  EntryRef refresh(Context& context, const EntryRef& entry);
  void replace(const Context& context, const EntryRef& old, EntryRef fresh);
  bool may_trace(const Context& context);

  od_value call_with_real_leaves(const Invocation& old);
  od_value trace(const Invocation& call);
  od_value run(const Invocation& call, const Entry& entry);
  static od_value run_to_structure(const Invocation& call, const Entry& entry);
  void warn(Context& context, std::string_view cause);

  Block& block_;
  Published<const Entries> entries_;
  std::atomic<int64_t> hits_{0};  // roughly: racing calls may count as one
  std::mutex mutex_;              // held to replace the entries, and for the two below
  int64_t credit_ = 0;            // towards an eviction
  int64_t credited_hits_ = 0;
  std::atomic<bool> warned_{false};
};

}  // namespace opdock::core
