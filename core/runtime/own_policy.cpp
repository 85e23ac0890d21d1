#include "core/runtime/own_policy.hpp"

namespace opdock::core {

OwnPolicy::OwnPolicy(Runtime& runtime, registry::PolicySource source) : source_(std::move(source)) {
  dispatcher(runtime);
}

std::shared_ptr<Dispatcher> OwnPolicy::dispatcher(Runtime& runtime) const {
  const std::lock_guard lock(mutex_);
  if (const uint64_t epoch = runtime.epoch(); epoch != epoch_) {
    dispatcher_ = runtime.amend(*runtime.dispatcher(), source_);
    epoch_ = epoch;
  }
  return dispatcher_;
}

}  // namespace opdock::core
