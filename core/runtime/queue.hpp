// Ordering the work of asynchronous devices.
#pragma once

#include <deque>
#include <unordered_map>

#include "core/memory/tensor.hpp"
#include "core/runtime/replays.hpp"

namespace opdock::core {

// The end of one piece of enqueued work. Thread-safe.
class Fence {
 public:
  Fence(const Device& device, void* queue, uint64_t queue_id, std::string work);
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  ~Fence();

  uint64_t queue_id() const { return queue_id_; }
  void* event() const { return event_; }
  bool has_passed() const { return space_.event_happened(space_.state, event_) != 0; }
  // Blocks, and tells whether the work succeeded.
  bool wait() noexcept;
  // After a wait that said no.
  [[noreturn]] void throw_failure() const;

 private:
  const Device& device_;
  const od_space_def& space_;
  uint64_t queue_id_;
  std::string work_;
  void* event_ = nullptr;
  std::once_flag waited_;
  od_error* failure_ = nullptr;  // as the space gave it, so that waiting needs no memory
};

// One context's queue on one device. It keeps what its work uses alive until that is done.
class Queue {
 public:
  // What a piece of work touches.
  struct Work {
    std::string name;
    std::vector<Storage*> reads{};
    std::vector<Storage*> writes{};
    std::shared_ptr<const void> prepared{};
    StorageRef host_memory{};  // as an owner, so that nothing writes to it in place meanwhile
  };

  Queue(const Device& device, uint64_t id, void* native);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  const Device& device() const { return device_; }
  void* raw() const { return raw_; }
  Replays& replays() { return replays_; }

  // Calls enqueue(queue), ordered after whatever other queues still do with that storage.
  template <class Enqueue>
  void submit(Work work, const Enqueue& enqueue) {
    begin(std::move(work));
    try {
      enqueue(raw_);
      end();
    } catch (...) {
      settle();  // part of it may be enqueued, and no fence tells of that
      throw;
    }
  }

  // Storage that pending work has written, and that its owners have since let go of; or null. The
  // host may be a thousand calls ahead of the device, and must not take fresh memory for each.
  StorageRef reuse(int64_t bytes);

  // Has other queues use `storage` only after all that this one has been given.
  void mark_written(Storage& storage);

  // Waits for everything. finish then throws the first failure since it last did.
  void drain() noexcept;
  void finish();

 private:
  struct InFlight {
    Work work;
    std::vector<Pin> pins{};
    FenceRef fence{};
    size_t listed = 0;  // how many of its writes are in `written_`
  };

  void begin(Work work);
  void end();
  void follow(const FenceRef& fence);
  void retire_oldest() noexcept;
  void settle() noexcept;

  const Device& device_;
  const od_space_def& space_;
  uint64_t id_;
  void* raw_ = nullptr;
  std::deque<InFlight> in_flight_;
  std::unordered_map<int64_t, std::deque<Storage*>> written_;  // by those, for each capacity
  FenceRef first_failed_;
  Replays replays_;
};

// Blocks until `storage` is written, on whichever queue, and throws if that work failed.
void throw_if_write_failed(Storage& storage);
// The same, after waiting for all that reads it too.
void wait_for(Storage& storage);

}  // namespace opdock::core
