// A plugin's memory space, driven directly rather than through a runtime.
#pragma once

#include <cstring>

#include "cli/check/data.hpp"

namespace opdock::cli::checker {

inline void must(od_error* error) { check(od_get_api(), error); }

// A device and a queue on it. Without a space, it is the CPU.
struct Lane {
  const od_space_def* space = nullptr;
  int64_t device = 0;
  void* queue = nullptr;

  bool is_host() const { return space == nullptr || (space->flags & OD_DEVICE_HOST) != 0; }
  bool has_queues() const { return !is_host() && space->queue_create != nullptr; }

  // These two only enqueue.
  void upload(void* buffer, int64_t offset, std::span<const std::byte> source) const {
    if (source.empty()) return;
    if (is_host()) {
      std::memcpy(static_cast<char*>(buffer) + offset, source.data(), source.size());
    } else {
      must(space->upload(space->state, device, queue, buffer, offset, source.data(),
                         std::ssize(source)));
    }
  }
  void download(void* buffer, int64_t offset, std::span<std::byte> target) const {
    if (target.empty()) return;
    if (is_host()) {
      std::memcpy(target.data(), static_cast<char*>(buffer) + offset, target.size());
    } else {
      must(space->download(space->state, device, queue, buffer, offset, target.data(),
                           std::ssize(target)));
    }
  }

  // Null for a space without queues.
  std::shared_ptr<void> record() const {
    if (!has_queues()) return nullptr;
    void* event = nullptr;
    must(space->event_record(space->state, queue, &event));
    return {event, [owner = space](void* old) { owner->event_destroy(owner->state, old); }};
  }
  void finish() const {
    if (has_queues()) must(space->event_wait(space->state, record().get()));
  }

  std::shared_ptr<void> allocate(int64_t bytes) const {
    if (space == nullptr) {
      constexpr std::align_val_t kAlignment{64};
      return {operator new(bytes, kAlignment), [](void* old) { operator delete(old, kAlignment); }};
    }
    void* buffer = nullptr;
    must(space->allocate(space->state, device, bytes, &buffer));
    return {buffer,
            [*this, bytes](void* old) { space->deallocate(space->state, device, old, bytes); }};
  }
};

}  // namespace opdock::cli::checker
