#include "core/runtime/replays.hpp"

#include <algorithm>
#include <utility>

#include "opdock/cpp/error.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

bool succeeds(od_error* error) {
  od_error_release(error);
  return error == nullptr;
}

// A kernel's own error comes again when the call runs without a recording.
std::shared_ptr<void> record(const od_replay_def& device, void* queue,
                             const std::shared_ptr<const void>& plan,
                             const std::function<void()>& enqueue) {
  if (!succeeds(device.begin(device.state, queue))) return nullptr;
  const bool is_whole = succeeds(guard(od_get_api(), enqueue));
  void* raw = nullptr;
  if (!succeeds(device.end(device.state, queue, &raw))) return nullptr;
  // It keeps the plan, whose prepared kernels it may point into.
  const std::shared_ptr<void> recording(
      raw, [device, plan](void* made) { device.destroy(device.state, made); });
  return is_whole ? recording : nullptr;
}

}  // namespace

std::shared_ptr<void> Replays::find(const od_replay_def& device, void* queue, Key key,
                                    const std::function<void()>& enqueue) {
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) {
    if (entries_.size() == registry::kMaxRecordings) entries_.pop_back();
    entries_.push_front({std::move(key)});
    return nullptr;
  }
  entries_.splice(entries_.begin(), entries_, found);
  if (!std::exchange(found->was_tried, true)) {
    found->recording = record(device, queue, key.plan, enqueue);
  }
  return found->recording;
}

}  // namespace opdock::core
