// How one thread waits for others: it spins for a moment, and then sleeps until it is woken.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "os/os.hpp"

namespace opdock::pool {

struct Patience {
  std::chrono::microseconds spinning;
  bool yields;  // meanwhile, to any other thread that wants this core
};

class Sleeper {
 public:
  // `is_ready` must read, and the waker must have written, with sequential consistency.
  template <class Condition>
  void wait_until(const Condition& is_ready, Patience patience) {
    while (!spin_until(is_ready, patience)) {
      is_asleep_.store(1);
      if (!is_ready()) os::sleep_while(is_asleep_, 1);
      is_asleep_.store(0);
    }
  }

  // Makes a system call only once for each sleep.
  void wake() {
    if (is_asleep_.load() != 0 && is_asleep_.exchange(0) != 0) os::wake_one(is_asleep_);
  }

 private:
  template <class Condition>
  static bool spin_until(const Condition& is_ready, Patience patience) {
    constexpr int kPollsPerRound = 256;
    std::chrono::steady_clock::time_point deadline;
    for (bool is_first = true;; is_first = false) {
      for (int poll = 0; poll < kPollsPerRound; ++poll) {
        if (is_ready()) return true;
        os::relax();
      }
      const auto now = std::chrono::steady_clock::now();
      if (is_first) deadline = now + patience.spinning;
      if (now >= deadline) return false;
      if (patience.yields) std::this_thread::yield();
    }
  }

  std::atomic<uint32_t> is_asleep_{0};
};

}  // namespace opdock::pool
