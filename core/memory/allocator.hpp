// Buffers for every device, with bounded caches of freed ones: fresh pages cost more to fault in
// than most kernels take to fill them, and a GPU stops to free one. Thread-safe.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "registry/device.hpp"

namespace opdock::core {

struct Allocation {
  const registry::Device* device = nullptr;
  void* buffer = nullptr;
  int64_t capacity = 0;
};

class Allocator {
 public:
  static constexpr int64_t kAlignment = 64;
  static constexpr int64_t aligned(int64_t bytes) { return (bytes + kAlignment - 1) & -kAlignment; }

  // Where the next buffer can start, in memory that is shared out. Throws if no memory is that
  // large.
  static int64_t end_of(int64_t offset, int64_t bytes);

  // What a request for that much gets.
  static int64_t capacity_for(int64_t bytes);

  explicit Allocator(const od_api* api);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator() { trim(); }

  // Throws OD_OUT_OF_MEMORY only after it has emptied the cache.
  Allocation allocate(const registry::Device& device, int64_t bytes);
  // No work may be pending on it.
  void release(const Allocation& allocation) noexcept;

  void set_limit(int64_t bytes) noexcept;  // of each cache
  void trim() noexcept { evict_down_to(0); }
  int64_t cached_bytes() const;

 private:
  // The host's spaces share one, and each other device has its own.
  struct Cache {
    const registry::Device* processor;
    std::vector<Allocation> buffers{};  // the most recently freed last
    int64_t bytes = 0;

    Allocation take_oldest() noexcept;
  };

  std::optional<Allocation> reuse(const registry::Device& device, int64_t capacity);
  Allocation obtain(const registry::Device& device, int64_t capacity) const;
  Cache* cache_of(const registry::Device& device) noexcept;  // with the lock held
  void evict_down_to(int64_t bytes) noexcept;

  const od_api* api_;
  mutable std::mutex mutex_;
  std::list<Cache> caches_;
  int64_t limit_ = 0;
};

}  // namespace opdock::core
