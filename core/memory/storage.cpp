#include "core/memory/storage.hpp"

#include "core/memory/stowage.hpp"
#include "core/memory/tensor.hpp"

namespace opdock::core {
namespace {

// Up to here the data shares one malloc with its header, which is quicker than the allocator's
// lock.
constexpr int64_t kMostInline = 4096;

// Out of line, so that small tensors pay nothing for it.
[[gnu::noinline]] Allocation allocate_within_limit(Heap& heap, const Device& device,
                                                   int64_t bytes) {
  const int64_t in_use = heap.counters().bytes_in_use.load(std::memory_order_relaxed);
  if (const int64_t limit = heap.memory_limit(); bytes > limit - in_use) {
    fail(OD_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes: ", in_use,
         " are in use, and the policy has limit_megabytes = ", limit >> 20U);
  }
  return heap.allocator().allocate(device, bytes);
}

}  // namespace

Annex::Annex() = default;

Annex::~Annex() {
  if (release != nullptr) release(release_state);
}

inline StorageRef Storage::create(Heap& heap, int64_t extra) {
  void* memory = std::malloc(sizeof(Storage) + extra);
  if (memory == nullptr) throw std::bad_alloc();
  return {new (memory) Storage(heap), false};
}

void Storage::destroy() noexcept {
  this->~Storage();
  std::free(this);
}

StorageRef Storage::allocate(Heap& heap, const Device& device, int64_t bytes) {
  const bool is_inline = device.driver == nullptr && bytes <= kMostInline;
  StorageRef storage = create(heap, is_inline ? bytes + Allocator::kAlignment : 0);
  if (is_inline) {
    auto* behind = reinterpret_cast<std::byte*>(storage.get() + 1);
    storage->allocation_.buffer =
        behind + -reinterpret_cast<uintptr_t>(behind) % Allocator::kAlignment;
  } else {
    storage->allocation_ = allocate_within_limit(heap, device, bytes);
  }
  storage->bytes_ = bytes;
  count(heap.counters().allocations);
  heap.counters().count_in_use(bytes);
  return storage;
}

StorageRef Storage::wrap(Heap& heap, void* buffer) {
  StorageRef storage = create(heap, 0);
  storage->allocation_.buffer = buffer;
  storage->expose();
  return storage;
}

StorageRef Storage::adopt(Heap& heap, const Allocation& allocation) {
  try {
    StorageRef storage = wrap(heap, allocation.buffer);
    storage->allocation_ = allocation;
    return storage;
  } catch (...) {
    heap.allocator().release(allocation);
    throw;
  }
}

StorageRef Storage::revive(int64_t bytes) {
  uint64_t references = references_.load(std::memory_order_acquire);
  if (references % kPin != 0 || is_exposed() || capacity() != Allocator::capacity_for(bytes) ||
      !references_.compare_exchange_strong(references, references + 1, std::memory_order_acq_rel)) {
    return nullptr;
  }
  StorageRef own(this, false);
  id_ = heap_->next_id();
  constant_ = planned_on_ = false;
  count(heap_->counters().allocations);
  heap_->counters().count_in_use(bytes - std::exchange(bytes_, bytes));
  Annex& held = annex();
  const std::lock_guard lock(held.mutex);
  held.room = {};
  held.packings.clear();
  if (held.last_write) held.reads.push_back(std::exchange(held.last_write, nullptr));
  return own;
}

inline Storage::~Storage() {
  if (Annex* annex = annex_if_any()) {
    if (annex->stowage && annex->stowage->is_stowed) bytes_ = 0;
    std::default_delete<Annex>()(annex);
  }
  if (allocation_.device != nullptr) heap_->allocator().release(allocation_);
  count(heap_->counters().bytes_in_use, -bytes_);
}

void Storage::expose() {
  note_use(true);
  exposed_.store(true, std::memory_order_relaxed);
  if (Annex* annex = annex_if_any()) {
    const std::lock_guard lock(annex->mutex);
    annex->packings.clear();
  }
}

Annex& Storage::annex() {
  Annex* existing = annex_if_any();
  if (existing != nullptr) return *existing;
  auto fresh = std::make_unique<Annex>();
  if (annex_.compare_exchange_strong(existing, fresh.get(), std::memory_order_acq_rel)) {
    return *fresh.release();
  }
  return *existing;
}

}  // namespace opdock::core
