// A buffer that tensors share, and what the runtime remembers about it.
#pragma once

#include "core/memory/heap.hpp"

namespace opdock::core {

class Fence;
class Storage;
class Tensor;
struct Stowage;
using FenceRef = std::shared_ptr<Fence>;
using StorageRef = Ref<Storage>;
using TensorRef = Ref<Tensor>;

// Storage that a concat made. No tensor covers anything between the mark and the barrier.
struct Room {
  int axis = 0;
  DescriptorRef whole;  // dense, with the capacity as its extent along the axis
  int64_t mark = 0;
  int64_t barrier = INT64_MAX;  // where a window that has wrapped around came from
};

// A weight, as some kernel wants it.
struct Packing {
  uint64_t version;
  int64_t offset;
  DescriptorRef view;
  TensorRef packed;
};

// What most storage never needs. The mutex guards all of it, but for the room's axis and `whole`,
// which are set before the storage is shared.
struct Annex {
  Annex();
  Annex(const Annex&) = delete;
  Annex& operator=(const Annex&) = delete;
  ~Annex();

  std::mutex mutex;
  Room room;
  std::vector<Packing> packings;
  std::unique_ptr<Stowage> stowage;  // made by the first loan
  FenceRef last_write;
  std::vector<FenceRef> reads;  // the last on each queue since that write
  void (*release)(void*) = nullptr;
  void* release_state = nullptr;
};

class Storage {
 public:
  // Its contents are undefined.
  static StorageRef allocate(Heap& heap, const Device& device, int64_t bytes);
  static StorageRef wrap(Heap& heap, void* buffer);
  // Exposed. It takes over `allocation`, even if it throws.
  static StorageRef adopt(Heap& heap, const Allocation& allocation);

  // Null unless only pending work holds this, and the allocator would give that request a buffer of
  // its size. Then it is as good as fresh, and its fences hold back whoever writes it next.
  StorageRef revive(int64_t bytes);

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  // Memory for the tensor that it is made for, which saves that one an allocation.
  void* seat() { return seat_.data(); }
  static constexpr size_t kSeatBytes = 64;

  // For reading or writing the elements; see stowage.hpp.
  void* buffer() {
    if (use_.load(std::memory_order_acquire) != Use::kUsed) [[unlikely]]
      note_use(false);
    return address();
  }
  // For anything else.
  void* address() const { return allocation_.buffer; }
  // It has just been filled, and nothing else has it yet.
  void mark_unused() {
    constexpr int64_t kLeastStowedBytes = 128 << 10;
    if (bytes_ >= kLeastStowedBytes && allocation_.device->driver == nullptr) use_ = Use::kUnused;
  }
  int64_t bytes() const { return bytes_; }
  int64_t capacity() const { return allocation_.capacity; }
  uint64_t id() const { return id_; }

  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void raise_version() { version_.fetch_add(1, std::memory_order_relaxed); }

  bool is_exposed() const { return exposed_.load(std::memory_order_relaxed); }
  void expose();

  // A parameter, or data from the host: likely to be used again, so worth packing.
  bool is_constant() const { return constant_.load(std::memory_order_relaxed) && !is_exposed(); }
  void mark_constant(bool constant = true) { constant_.store(constant, std::memory_order_relaxed); }
  // Whether a plan may count on its elements, and so must learn of its being exposed.
  bool is_planned_on() const { return planned_on_.load(std::memory_order_relaxed); }
  void mark_planned_on() { planned_on_.store(true, std::memory_order_relaxed); }

  bool has_one_owner() const { return references_.load(std::memory_order_acquire) % kPin == 1; }

  Annex* annex_if_any() const { return annex_.load(std::memory_order_acquire); }
  Annex& annex();

  friend void intrusive_ptr_add_ref(Storage* storage) { storage->add(1); }
  friend void intrusive_ptr_release(Storage* storage) { storage->drop(1); }

 private:
  friend class Loan;
  friend class Pin;

  enum class Use : uint8_t { kUsed, kUnused, kOnlyLent };

  // Owners count in the low half of `references_`, and pins in the high half.
  static constexpr uint64_t kPin = uint64_t{1} << 32U;

  explicit Storage(Heap& heap) : heap_(&heap), id_(heap.next_id()) {}
  ~Storage();

  // With `extra` bytes behind it.
  static StorageRef create(Heap& heap, int64_t extra);
  void destroy() noexcept;
  // If it `lasts`, no loan excuses it.
  void note_use(bool lasts);

  void add(uint64_t amount) { references_.fetch_add(amount, std::memory_order_relaxed); }
  void drop(uint64_t amount) {
    if (references_.load(std::memory_order_acquire) == amount ||
        references_.fetch_sub(amount, std::memory_order_acq_rel) == amount) {
      destroy();
    }
  }

  std::atomic<uint64_t> references_{1};
  Ref<Heap> heap_;
  uint64_t id_;
  Allocation allocation_;  // without a device if it is not the allocator's
  int64_t bytes_ = 0;
  std::atomic<uint64_t> version_{0};
  std::atomic<Annex*> annex_{nullptr};
  std::atomic<bool> exposed_{false};
  std::atomic<bool> constant_{false};
  std::atomic<bool> planned_on_{false};
  std::atomic<Use> use_{Use::kUsed};
  alignas(void*) std::array<std::byte, kSeatBytes> seat_;
};

// Keeps storage alive for pending work, without being an owner that would forbid writing in place.
class Pin {
 public:
  explicit Pin(Storage& storage) : storage_(&storage) { storage.add(Storage::kPin); }
  Pin(Pin&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  Pin& operator=(Pin&&) = delete;
  ~Pin() {
    if (storage_ != nullptr) storage_->drop(Storage::kPin);
  }

 private:
  Storage* storage_;
};

}  // namespace opdock::core
