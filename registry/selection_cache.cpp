#include "registry/selection_cache.hpp"

#include "registry/limits.hpp"

namespace opdock::registry {

SelectionRef SelectionCache::find(const Call& call) {
  const uint64_t hash = call.hash();
  const std::lock_guard lock(mutex_);
  for (auto [entry, end] = index_.equal_range(hash); entry != end; ++entry) {
    if ((*entry->second)->key.matches(call, hash)) {
      order_.splice(order_.begin(), order_, entry->second);
      return order_.front();
    }
  }
  return nullptr;
}

void SelectionCache::insert(SelectionRef selection) {
  // Nodes come and go through this list, so that a failed allocation changes nothing, and a
  // kernel's destroy runs outside the lock.
  Order outside{std::move(selection)};
  const std::lock_guard lock(mutex_);
  index_.emplace(outside.front()->key.hash(), outside.begin());
  order_.splice(order_.begin(), outside);
  bytes_ += order_.front()->prepared_bytes;
  // The newest stays however large it is, or a loop would prepare it on every call.
  while (order_.size() > kMaxCachedSelections ||
         (bytes_ > kMaxCachedSelectionBytes && order_.size() > 1)) {
    const auto oldest = std::prev(order_.end());
    auto entry = index_.equal_range((*oldest)->key.hash()).first;
    while (entry->second != oldest) ++entry;
    index_.erase(entry);
    bytes_ -= (*oldest)->prepared_bytes;
    outside.splice(outside.begin(), order_, oldest);
  }
}

void SelectionCache::clear() {
  Order outside;
  const std::lock_guard lock(mutex_);
  index_.clear();
  outside.swap(order_);
  bytes_ = 0;
}

}  // namespace opdock::registry
