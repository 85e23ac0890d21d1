#include "pool/crew.hpp"

#include <utility>

#include "os/os.hpp"
#include "pool/sleeper.hpp"

namespace opdock::pool {
namespace {

using std::chrono::microseconds;

// Waking takes tens of microseconds, so a worker sits out the usual gap between two kernels.
constexpr Patience kForWork{microseconds(200), true};
// A task that is late by more than this has probably lost its core.
constexpr Patience kForTask{microseconds(200), false};

}  // namespace

struct Crew::Job {
  // Does the tasks that were offered to no worker.
  void do_spare_tasks() {
    while (next.load(std::memory_order_relaxed) < loop.count) {
      const int32_t index = next.fetch_add(1, std::memory_order_relaxed);
      if (index < loop.count) loop.task(loop.argument, index);
    }
  }

  const Loop loop;
  std::atomic<int32_t> next;
};

class alignas(64) Crew::Worker {
 public:
  Worker() {
    thread_.start([](void* self) { static_cast<Worker*>(self)->serve(); }, this);
  }

  // It must be idle.
  void stop() {
    state_.store(kStopped);
    worker_.wake();
    thread_.join();
  }

  // A caller that has reserved it must then offer a task, and later release it.
  bool reserve() { return move(kIdle, kReserved); }

  void offer(Job& job, int32_t index) {
    job_ = &job;
    index_ = index;
    state_.store(kOffered);
    worker_.wake();
  }

  // Does the task on this thread, unless the worker has begun it.
  void take_back() {
    if (state_.load() == kOffered && move(kOffered, kDone)) do_task();
  }

  void release() {
    caller_.wait_until([&] { return state_.load() == kDone; }, kForTask);
    state_.store(kIdle, std::memory_order_release);
  }

  Worker* next_reserved = nullptr;  // of the same caller

 private:
  enum State : uint32_t { kIdle, kReserved, kOffered, kRunning, kDone, kStopped };

  bool move(State from, State to) { return state_.compare_exchange_strong(from, to); }
  void do_task() const { job_->loop.task(job_->loop.argument, index_); }

  void serve() {
    while (state_.load() != kStopped) {
      worker_.wait_until([&] { return state_.load() == kOffered || state_.load() == kStopped; },
                         kForWork);
      if (!move(kOffered, kRunning)) continue;
      do_task();
      job_->do_spare_tasks();
      state_.store(kDone);
      caller_.wake();
    }
  }

  std::atomic<State> state_{kIdle};
  Job* job_ = nullptr;
  int32_t index_ = 0;
  Sleeper worker_;
  Sleeper caller_;
  os::Thread thread_;
};

Crew::Crew() = default;

Crew::~Crew() {
  for (int i = 0; owns_threads_ && i < started_; ++i) workers_[i]->stop();
}

void Crew::run(const Loop& loop) noexcept {
  const int wanted = loop.count - 1;
  if (started_.load(std::memory_order_relaxed) < std::min(wanted, most_.load())) grow_to(wanted);

  Worker* reserved = nullptr;
  int32_t helpers = 0;
  const int started = started_.load(std::memory_order_acquire);
  for (int i = 0; i < started && helpers < wanted; ++i) {
    if (!workers_[i]->reserve()) continue;
    workers_[i]->next_reserved = std::exchange(reserved, workers_[i].get());
    ++helpers;
  }
  Job job{loop, helpers + 1};
  for (Worker* worker = reserved; worker != nullptr; worker = worker->next_reserved) {
    worker->offer(job, helpers--);
  }
  loop.task(loop.argument, 0);
  job.do_spare_tasks();
  for (Worker* worker = reserved; worker != nullptr; worker = worker->next_reserved) {
    worker->take_back();
  }
  while (reserved != nullptr) std::exchange(reserved, reserved->next_reserved)->release();
}

void Crew::grow_to(int workers) noexcept {
  const std::lock_guard lock(growing_);
  try {
    for (int i = started_; i < std::min(workers, most_.load()); ++i) {
      workers_[i] = std::make_unique<Worker>();
      started_.store(i + 1, std::memory_order_release);
    }
  } catch (const std::exception&) {
    most_ = started_.load();
  }
}

}  // namespace opdock::pool
