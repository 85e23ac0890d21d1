#include "core/blocks/trace_cache.hpp"

#include <set>

#include <map>
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

using EntryRef = TraceCache::EntryRef;

// With the cache full, a new trace must be earned: quickly by calls that find theirs, and slowly by
// those that run eagerly, so that a block whose calls settle on a new signature gets there.
constexpr int64_t kHitCredit = 16;
constexpr int64_t kEvictionCost = 256;
constexpr int64_t kMostCredit = kEvictionCost * registry::kMaxCachedTraces;

size_t count_families(const Context& context, std::span<const EntryRef> entries) {
  std::set<uint64_t> families;
  for (const EntryRef& entry : entries) {
    if (entry->traced->guard.is_under_policy_of(context)) families.insert(entry->traced->family);
  }
  return families.size();
}

// Sizes that each need a template of their own are dear to lose, so more of them are kept.
bool is_full(std::span<const EntryRef> family) {
  if (family.size() < registry::kMaxCachedTraces) return false;
  int64_t bytes = 0;
  for (const EntryRef& entry : family) bytes += entry->traced->bytes;
  return family[0]->traced->is_cheap || family[0]->traced->segments.empty() ||
         family.size() >= registry::kMaxCachedBindings || bytes >= registry::kMaxCachedBindingBytes;
}

const EntryRef& least_used(std::span<const EntryRef> entries) {
  return *std::ranges::min_element(entries, {},
                                   [](const EntryRef& entry) { return entry->used_at.load(); });
}

void make_room(const Context& context, std::vector<EntryRef>& entries, uint64_t family) {
  std::vector<EntryRef> own;
  std::map<uint64_t, int64_t> last_uses;
  for (const EntryRef& entry : entries) {
    if (entry->traced->family == family) own.push_back(entry);
    int64_t& last = last_uses[entry->traced->family];
    last = std::max(last, entry->used_at.load());
  }
  if (is_full(own)) std::erase(entries, least_used(own));
  if (!own.empty() || count_families(context, entries) < registry::kMaxCachedTraces) return;
  const uint64_t oldest =
      std::ranges::min_element(last_uses, {}, [](const auto& use) { return use.second; })->first;
  std::erase_if(entries, [&](const EntryRef& entry) { return entry->traced->family == oldest; });
}

}  // namespace

bool TraceCache::may_trace(const Context& context, std::span<const EntryRef> relatives) {
  if (relatives.empty() ? count_families(context, entries()->list) < registry::kMaxCachedTraces
                        : !is_full(relatives) || relatives[0]->traced->is_cheap) {
    return true;
  }
  const std::lock_guard lock(mutex_);
  const int64_t hits = std::max(hits_.load(), credited_hits_);
  credit_ += 1 + kHitCredit * (hits - std::exchange(credited_hits_, hits));
  if (credit_ < kEvictionCost) return false;
  credit_ = std::min(credit_, kMostCredit) - kEvictionCost;
  return true;
}

void TraceCache::replace(const Context& context, std::span<const EntryRef> old, EntryRef fresh) {
  Ref<const Entries> previous;  // it goes after the lock, since that may call the host
  const Ref<Entries> next = make_ref<Entries>();
  const std::lock_guard lock(mutex_);
  for (const EntryRef& entry : (previous = entries_.get())->list) {
    if (std::ranges::count(old, entry) == 0 && entry->traced->guard.is_under_policy_of(context))
      next->list.push_back(entry);
  }
  if (fresh) {
    make_room(context, next->list, fresh->traced->family);
    fresh->used_at = hits_.load();
    next->list.insert(next->list.begin(), std::move(fresh));
  }
  entries_.exchange(next);
}

void TraceCache::forget() {
  Ref<const Entries> entries = make_ref<Entries>();
  const std::lock_guard lock(mutex_);
  entries = entries_.exchange(entries);
}

}  // namespace opdock::core
