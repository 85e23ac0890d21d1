// A block's own policy, which amends the runtime's for as long as the block is being called.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

// Thread-safe.
class OwnPolicy {
 public:
  // Throws as Runtime::configure does.
  OwnPolicy(Runtime& runtime, registry::PolicySource source);

  const registry::PolicySource& source() const { return source_; }
  // It changes when the runtime's does.
  std::shared_ptr<Dispatcher> dispatcher(Runtime& runtime) const;
  bool is_in_force(const Context& context) const {
    const auto& sources = context.dispatcher().policy().sources;
    return sources.size() > 1 && sources.back() == source_;
  }

 private:
  registry::PolicySource source_;
  mutable std::mutex mutex_;
  mutable uint64_t epoch_ = 0;
  mutable std::shared_ptr<Dispatcher> dispatcher_;
};

// While it lives, the context's calls go to another dispatcher. Within an Entry.
class UnderDispatcher {
 public:
  UnderDispatcher(Context& context, std::shared_ptr<Dispatcher> dispatcher)
      : context_(context), old_(context.shared_dispatcher()) {
    context.use(std::move(dispatcher));
  }
  UnderDispatcher(const UnderDispatcher&) = delete;
  UnderDispatcher& operator=(const UnderDispatcher&) = delete;
  ~UnderDispatcher() { context_.use(std::move(old_)); }

 private:
  Context& context_;
  std::shared_ptr<Dispatcher> old_;
};

}  // namespace opdock::core
