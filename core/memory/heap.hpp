// What storage needs of the runtime that it belongs to, which it keeps alive. Thread-safe.
#pragma once

#include "core/base/counters.hpp"
#include "core/base/names.hpp"
#include "core/memory/allocator.hpp"

namespace opdock::core {

class Heap : public registry::Counted<Heap> {
 public:
  virtual ~Heap() = default;

  Allocator& allocator() { return allocator_; }
  // The policy's bound on the counter `bytes_in_use`.
  int64_t memory_limit() const { return memory_limit_.load(std::memory_order_relaxed); }
  Counters& counters() { return counters_; }
  uint64_t next_id() { return ids_.fetch_add(1, std::memory_order_relaxed); }

 protected:
  Heap() : allocator_(od_get_api()) {}

  void set_memory_limit(int64_t bytes) { memory_limit_.store(bytes, std::memory_order_relaxed); }

 private:
  Counters counters_;
  std::atomic<uint64_t> ids_{1};
  std::atomic<int64_t> memory_limit_{INT64_MAX};
  Allocator allocator_;
};

}  // namespace opdock::core
