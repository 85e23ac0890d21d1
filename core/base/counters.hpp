// What a runtime counts; docs/policy.md says what each means.
#pragma once

#include <atomic>
#include <cstdint>

namespace opdock::core {

using Counter = std::atomic<int64_t>;

inline void count(Counter& counter, int64_t amount = 1) {
  counter.fetch_add(amount, std::memory_order_relaxed);
}

struct Counters {
  Counter reorders{0};
  Counter reorder_bytes{0};
  Counter packs{0};
  Counter transfers{0};
  Counter bytes_copied{0};
  Counter appends{0};
  Counter fallbacks{0};
  Counter dispatches{0};
  Counter traces{0};
  Counter templates{0};
  Counter bindings{0};
  Counter replays{0};
  Counter partitions_compiled{0};
  Counter partitions_restored{0};
  Counter allocations{0};
  Counter bytes_in_use{0};
  Counter peak_bytes{0};

  void count_in_use(int64_t bytes) {
    const int64_t now = bytes_in_use.fetch_add(bytes, std::memory_order_relaxed) + bytes;
    int64_t peak = peak_bytes.load(std::memory_order_relaxed);
    while (now > peak && !peak_bytes.compare_exchange_weak(peak, now, std::memory_order_relaxed)) {
    }
  }
};

}  // namespace opdock::core
