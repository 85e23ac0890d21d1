#include "core/blocks/hooks.hpp"

namespace opdock::core {

int64_t Hooks::add(const od_hook_def& definition) {
  const auto hook = std::make_shared<Hook>();
  const std::lock_guard lock(mutex_);
  list_.emplace(++last_id_, hook);
  static_cast<od_hook_def&>(*hook) = definition;  // last, so that a failure does not destroy it
  any_ = true;
  return last_id_;
}

void Hooks::remove(int64_t id) {
  List::node_type removed;  // it goes after the lock, since that calls the host
  const std::lock_guard lock(mutex_);
  removed = list_.extract(id);
  if (!removed) fail(OD_NOT_FOUND, "the block has no hook ", id);
  any_ = !list_.empty();
}

OwnedValue Hooks::around(Context& context, od_block* block, std::span<const od_value> arguments,
                         const std::function<od_value()>& call) const {
  const List list = [&] {
    const std::lock_guard lock(mutex_);
    return list_;
  }();
  const auto count = static_cast<int32_t>(arguments.size());
  for (const auto& [id, hook] : list) {
    if (hook->before == nullptr) continue;
    check(od_get_api(), hook->before(hook->state, &context, block, arguments.data(), count));
  }
  OwnedValue result(call());
  for (const auto& [id, hook] : list) {
    if (hook->after == nullptr) continue;
    check(od_get_api(),
          hook->after(hook->state, &context, block, arguments.data(), count, result.slot()));
  }
  return result;
}

}  // namespace opdock::core
