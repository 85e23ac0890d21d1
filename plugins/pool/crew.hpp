// The worker threads of one process. Thread-safe.
//
// A caller offers one task to each idle worker, does the rest itself, and then takes back any offer
// that is still open. So it waits only for tasks that have begun, never for a worker that the
// system is not running. Where cores are free, the same worker gets the same task of each loop, and
// finds its data in its cache.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

namespace opdock::pool {

struct Loop {
  int32_t count;
  void (*task)(void* argument, int32_t index);
  void* argument;
};

class Crew {
 public:
  Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  // Starts workers as loops come to need them. It makes do with those that the system gives.
  void run(const Loop& loop) noexcept;

  // For a forked child, which has none of the threads: the destructor then leaves them alone.
  void disown_threads() { owns_threads_ = false; }

 private:
  static constexpr int kMostWorkers = 1023;
  struct Job;
  class Worker;

  void grow_to(int workers) noexcept;

  std::array<std::unique_ptr<Worker>, kMostWorkers> workers_;
  std::atomic<int> started_{0};
  std::atomic<int> most_{kMostWorkers};  // it drops once a thread cannot be started
  std::mutex growing_;
  bool owns_threads_ = true;
};

}  // namespace opdock::pool
