#include "core/memory/allocator.hpp"

#include <bit>
#include <cstdlib>

#include "opdock/cpp/desc.hpp"
#include "os/os.hpp"
#include "registry/foreign.hpp"

namespace opdock::core {
namespace {

using registry::Device;

constexpr size_t kMostCached = 256;

int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

// A kernel that overcommits would map more than that, and kill the process as it fills the pages.
bool exceeds_machine(int64_t bytes) {
  if (bytes < os::kHugePageBytes) return false;
  const os::MemorySize machine = os::memory_size();
  return bytes - machine.swap > machine.physical;
}

// One system call maps small pages in two thirds of the time that their faults would take.
void populate(const Allocation& fresh, int64_t bytes) {
  constexpr int64_t kLeastBytes = 64 << 10;
  if (fresh.device->driver == nullptr && bytes >= kLeastBytes &&
      fresh.capacity < os::kHugePageBytes)
    os::advise(fresh.buffer, bytes, os::Advice::kNeededAtOnce);
}

void give_back(const Allocation& allocation) noexcept {
  if (const od_space_def* space = allocation.device->driver) {
    space->deallocate(space->state, allocation.device->index, allocation.buffer,
                      allocation.capacity);
  } else if (allocation.capacity >= os::kHugePageBytes) {
    os::unmap(allocation.buffer, allocation.capacity);
  } else {
    std::free(allocation.buffer);
  }
}

}  // namespace

Allocator::Allocator(const od_api* api) : api_(api) {}

// Eight sizes to each doubling, so that nearby sizes share buffers and waste at most an eighth.
int64_t Allocator::capacity_for(int64_t bytes) {
  const auto unit = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(std::max<int64_t>(bytes, 1), std::max(unit, kAlignment));
}

Allocator::Cache* Allocator::cache_of(const Device& device) noexcept {
  const auto found = std::ranges::find(caches_, device.processor(), &Cache::processor);
  return found != caches_.end() ? &*found : nullptr;
}

int64_t Allocator::end_of(int64_t offset, int64_t bytes) {
  const int64_t end = offset + aligned(bytes);
  if (end > INT64_MAX / 4) fail(OD_OUT_OF_MEMORY, "cannot allocate ", end, " bytes");
  return end;
}

Allocation Allocator::allocate(const Device& device, int64_t bytes) {
  const int64_t capacity = capacity_for(bytes);
  if (const std::optional<Allocation> cached = reuse(device, capacity)) return *cached;
  try {
    const Allocation fresh = obtain(device, capacity);
    populate(fresh, bytes);
    return fresh;
  } catch (const Error& error) {
    if (error.code() != OD_OUT_OF_MEMORY) throw;
  }
  trim();
  return obtain(device, capacity);
}

std::optional<Allocation> Allocator::reuse(const Device& device, int64_t capacity) {
  const std::lock_guard lock(mutex_);
  Cache* cache = cache_of(device);
  if (cache == nullptr) {  // made here, since a release must not allocate
    Cache fresh{device.processor()};
    fresh.buffers.reserve(kMostCached);
    caches_.push_back(std::move(fresh));
    return std::nullopt;
  }
  // The most recently freed is the likeliest to be in a CPU cache still.
  std::vector<Allocation>& buffers = cache->buffers;
  const auto found = std::find_if(buffers.rbegin(), buffers.rend(), [&](const Allocation& cached) {
    return cached.device == &device && cached.capacity == capacity;
  });
  if (found == buffers.rend()) return std::nullopt;
  const Allocation allocation = *found;
  buffers.erase(std::next(found).base());
  cache->bytes -= capacity;
  return allocation;
}

Allocation Allocator::obtain(const Device& device, int64_t capacity) const {
  const auto failure = [&] {
    return text("cannot allocate ", capacity, " bytes on ", device.name);
  };
  Allocation allocation{&device, nullptr, capacity};
  if (const od_space_def* space = device.driver) {
    if (od_error* error =
            space->allocate(space->state, device.index, capacity, &allocation.buffer)) {
      registry::rethrow(api_, error, failure());
    }
    return allocation;
  }
  if (exceeds_machine(capacity)) {
    fail(OD_OUT_OF_MEMORY, failure(), ": that is more than the machine has");
  }
  allocation.buffer = capacity >= os::kHugePageBytes ? os::map_huge_pages(capacity)
                                                     : std::aligned_alloc(kAlignment, capacity);
  if (allocation.buffer == nullptr) fail(OD_OUT_OF_MEMORY, failure());
  return allocation;
}

void Allocator::release(const Allocation& allocation) noexcept {
  while (true) {
    Allocation oldest;
    {
      const std::lock_guard lock(mutex_);
      Cache* cache = cache_of(*allocation.device);
      if (cache == nullptr || allocation.capacity > limit_ || allocation.device->is_shared()) break;
      if (cache->bytes + allocation.capacity <= limit_ && cache->buffers.size() < kMostCached) {
        cache->buffers.push_back(allocation);
        cache->bytes += allocation.capacity;
        return;
      }
      oldest = cache->take_oldest();
    }
    give_back(oldest);
  }
  give_back(allocation);
}

Allocation Allocator::Cache::take_oldest() noexcept {
  const Allocation oldest = buffers.front();
  buffers.erase(buffers.begin());
  bytes -= oldest.capacity;
  return oldest;
}

void Allocator::set_limit(int64_t bytes) noexcept {
  {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
  }
  evict_down_to(bytes);
}

void Allocator::evict_down_to(int64_t bytes) noexcept {
  std::unique_lock lock(mutex_);
  for (Cache& cache : caches_) {
    while (cache.bytes > bytes) {
      const Allocation oldest = cache.take_oldest();
      lock.unlock();
      give_back(oldest);
      lock.lock();
    }
  }
}

int64_t Allocator::cached_bytes() const {
  const std::lock_guard lock(mutex_);
  int64_t total = 0;
  for (const Cache& cache : caches_) total += cache.bytes;
  return total;
}

}  // namespace opdock::core
