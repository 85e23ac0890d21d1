// The traces of one hybridized block, and the choice among them for each call. Thread-safe.
#pragma once

#include "core/graph/compile.hpp"

namespace opdock::core {

class Hybrid {
 public:
  explicit Hybrid(Block& block) : block_(block) {}

  // As Block::call. `leaves` are the tensors of `arguments`.
  od_value call(Context& context, std::span<const od_value> arguments, Inputs leaves,
                std::optional<Outputs> outputs);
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
  };
  using EntryRef = Ref<Entry>;

  struct Invocation {
    Context& context;
    std::span<const od_value> arguments;
    Inputs leaves;
    std::optional<Outputs> outputs;
  };

  EntryRef find(const Invocation& call);
  EntryRef refresh(Context& context, const EntryRef& entry);
  void replace(const Context& context, const EntryRef& old, EntryRef fresh);
  bool may_trace(const Context& context);

  od_value call_with_real_leaves(const Invocation& old);
  od_value trace(const Invocation& call);
  od_value run(const Invocation& call, const Entry& entry);
  od_value run_eagerly(const Invocation& call);
  void warn(Context& context, std::string_view cause);

  Block& block_;
  std::mutex mutex_;
  std::vector<EntryRef> entries_;  // the most recently used first
  int64_t credit_ = 0;             // towards an eviction
  std::atomic<bool> warned_{false};
};

}  // namespace opdock::core
