// A device that is as unhelpful as the ABI allows. Its handles are not addresses, fresh memory
// holds garbage, and nothing runs until somebody blocks on it. So a missing wait gives wrong
// values, and a buffer that is freed early gives an error.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "opdock/cpp/registrar.hpp"
#include "probe.hpp"

namespace late {

using Tasks = std::vector<std::function<void()>>;

struct Line {
  std::optional<Tasks> recording;
  std::deque<std::function<void()>> tasks;
  int64_t done = 0;
  std::map<int64_t, std::string> failures;  // by the task's number, from 1
  int64_t last_event = 0;
};
using Queue = std::shared_ptr<Line>;

// It covers the tasks after `first`, up to `last`.
struct Event {
  Queue queue;
  int64_t first;
  int64_t last;
};

class Machine {
 public:
  explicit Machine(const od_api* table) : api(table) {}

  void* allocate(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    if (probe.live_bytes + bytes > kDeviceBytes)
      opdock::fail(OD_OUT_OF_MEMORY, "the device is full");
    probe.live_bytes += bytes;
    next_handle_ += 2;
    memory_[next_handle_].assign(bytes, std::byte{0xff});
    return reinterpret_cast<void*>(next_handle_);  // NOLINT(performance-no-int-to-ptr)
  }

  void deallocate(void* buffer, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    probe.live_bytes -= bytes;
    memory_.erase(reinterpret_cast<uintptr_t>(buffer));
  }

  // For tasks only.
  std::byte* at(void* buffer, int64_t offset, int64_t bytes) {
    const auto found = memory_.find(reinterpret_cast<uintptr_t>(buffer));
    if (found == memory_.end() || offset < 0 || offset + bytes > std::ssize(found->second)) {
      opdock::fail(OD_FAILED, "a buffer was freed or overrun");
    }
    return found->second.data() + offset;
  }

  void enqueue(void* queue, std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    Line& line = **static_cast<Queue*>(queue);
    if (line.recording) return line.recording->push_back(std::move(task));
    ++probe.pending_tasks;
    line.tasks.push_back(std::move(task));
  }

  Event record(void* queue) {
    const std::lock_guard lock(mutex_);
    const Queue& line = *static_cast<Queue*>(queue);
    const int64_t last = line->done + std::ssize(line->tasks);
    return {line, std::exchange(line->last_event, last), last};
  }

  bool happened(const Event& event) {
    const std::lock_guard lock(mutex_);
    return event.queue->done >= event.last;
  }

  // Returns the first failure among the event's own tasks.
  std::optional<std::string> run_until(const Event& event) {
    const std::lock_guard lock(mutex_);
    Line& line = *event.queue;
    while (line.done < event.last) {
      try {
        line.tasks.front()();
      } catch (const opdock::Error& error) {
        line.failures[line.done + 1] = error.what();
      }
      line.tasks.pop_front();
      ++line.done;
      --probe.pending_tasks;
    }
    const auto failure = line.failures.upper_bound(event.first);
    if (failure == line.failures.end() || failure->first > event.last) return std::nullopt;
    return failure->second;
  }

  const od_api* api;
  Probe probe;

 private:
  std::recursive_mutex mutex_;
  uintptr_t next_handle_ = 1;
  std::map<uintptr_t, std::vector<std::byte>> memory_;
};

void add_kernels(opdock::Registrar& registrar, Machine& machine);

}  // namespace late
