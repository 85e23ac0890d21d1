// The memory, queues and events of the CUDA devices. A buffer is a device address.
#pragma once

#include <array>
#include <vector>

#include "cuda/device/jobs.hpp"
#include "opdock/cpp/error.hpp"

struct CUevent_st;
struct CUgraphExec_st;

namespace opdock::cuda {

// Makes a device the thread's current one, and then gives the host its own back.
class DeviceScope {
 public:
  explicit DeviceScope(int64_t device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int previous_ = -1;  // negative if nothing has changed
};

struct Devices {
  int count = 0;
  std::vector<std::string> notes;  // each one's name, or why there is none
};

Devices find_devices();

// A fault that some enqueued work may raise.
struct Watch {
  std::shared_ptr<const Fault> fault;
  int64_t extent;  // of the axis that it indexes
};

struct Event {
  std::shared_ptr<CUevent_st> raw;
  std::vector<Watch> watches{};
};

// One thread at a time uses a queue.
class Queue {
 public:
  Queue(int64_t device, Stream native);

  int64_t device() const { return device_; }
  Stream stream() const { return stream_.get(); }

  // Returns once `source` has been copied to pinned memory, from which the device fetches it.
  void upload(char* target, const char* source, int64_t bytes);
  // For the next kernel to raise. Waiting for the next event then fails.
  Fault* watch(int64_t extent);
  Event record();

  // What is enqueued between these two becomes a CUDA graph, and does not run.
  void begin_graph();
  CUgraphExec_st* end_graph();
  void launch_graph(CUgraphExec_st* graph) const;
  static void destroy_graph(CUgraphExec_st* graph) noexcept;

 private:
  struct Stage {
    Stage() = default;
    Stage(Stage&&) = default;
    ~Stage();

    std::shared_ptr<char> memory;
    std::shared_ptr<CUevent_st> fetched;
  };

  int64_t device_;
  std::shared_ptr<CUstream_st> stream_;
  std::array<Stage, 4> stages_;
  size_t stage_ = 0;
  int64_t staged_ = 0;  // bytes, in that stage
  std::shared_ptr<char> faults_;
  size_t faults_taken_ = 0;
  std::vector<Watch> watches_;
};

// As opdock/cpp/space.hpp wants it.
struct Space {
  using Queue = cuda::Queue;
  using Event = cuda::Event;

  static void* allocate(int64_t device, int64_t bytes);
  static void deallocate(int64_t device, void* buffer, int64_t bytes) noexcept;
  static void upload(Queue& queue, void* buffer, int64_t offset, const void* source, int64_t bytes);
  static void download(Queue& queue, void* buffer, int64_t offset, void* target, int64_t bytes);

  static Queue make_queue(int64_t device, void* native) {
    return {device, static_cast<Stream>(native)};
  }
  static void follow(Queue& queue, const Event& event);
  static Event record(Queue& queue) { return queue.record(); }
  static bool has_happened(const Event& event) noexcept;
  static void wait(const Event& event);
};

}  // namespace opdock::cuda
