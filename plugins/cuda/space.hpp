// The memory, queues and events of the CUDA devices. A buffer is a device address.
#pragma once

#include <array>
#include <vector>

#include "cuda/device/jobs.hpp"
#include "opdock/cpp/error.hpp"

struct CUctx_st;
struct CUevent_st;
struct CUgraphExec_st;

namespace opdock::cuda {

class Blas;
class Dnn;

// Makes a device the thread's current one, and then gives the thread back what it had. Any call of
// CUDA outside one would start the thread's own device, which takes hundreds of MiB there.
class DeviceScope {
 public:
  explicit DeviceScope(int64_t device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  // Within one.
  static int64_t current();

 private:
  CUctx_st* previous_ = nullptr;
};

// For what cannot report a failure. If the device cannot be reached, there is nothing left to do.
template <class Work>
void try_on(int64_t device, const Work& work) noexcept try {
  const DeviceScope scope(device);
  work();
} catch (const std::exception&) {
  return;
}

// An object of the current device, on which it is destroyed too.
template <class Object, class Destroy>
std::shared_ptr<Object> owned(Object* object, Destroy destroy) {
  return {object, [device = DeviceScope::current(), destroy](Object* own) {
            try_on(device, [&] { destroy(own); });
          }};
}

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
  int64_t device;
  std::shared_ptr<CUevent_st> raw;
  std::vector<Watch> watches{};
};

// One thread at a time uses a queue.
class Queue {
 public:
  Queue(int64_t device, Stream native);

  int64_t device() const { return device_; }
  Stream native() const { return stream_.get(); }
  // Where kernels go.
  Stream stream() const { return is_capturing_ ? capturing_.get() : native(); }

  // Pageable memory has been copied to a pinned stage when this returns.
  void upload(char* target, const char* source, int64_t bytes);
  // Waits for all that is enqueued, and then gives a number that is on the device.
  int64_t fetch(const int64_t* number) const;
  // For the next kernel to raise. Waiting for the next event then fails.
  Fault* watch(int64_t extent);
  Event record();

  // What is enqueued between these two becomes a CUDA graph, and does not run.
  void begin_graph();
  std::shared_ptr<CUgraphExec_st> end_graph();
  void launch_graph(CUgraphExec_st* graph) const;

  // Opened by the first kernel that needs one. A handle has one stream and its own workspaces, so
  // queues cannot share it.
  std::shared_ptr<Blas> blas;
  std::shared_ptr<Dnn> dnn;

 private:
  struct Stage {
    std::shared_ptr<CUevent_st> fetched;
    std::shared_ptr<char> memory;  // freeing it waits for that
  };

  void stage(char* target, const char* source, int64_t bytes);

  int64_t device_;
  std::shared_ptr<CUstream_st> stream_;
  // A host's stream may be the legacy one, which cannot be captured.
  std::shared_ptr<CUstream_st> capturing_;
  bool is_capturing_ = false;
  std::array<Stage, 4> stages_;
  size_t stage_ = 0;
  int64_t staged_ = 0;                              // bytes, in that stage
  std::vector<std::shared_ptr<char>> fault_pages_;  // the one that is being handed out is last
  size_t faults_taken_ = 0;                         // of that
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
  static void pin(int64_t device, void* memory, int64_t bytes);
  static void unpin(int64_t device, void* memory) noexcept;

  static Queue make_queue(int64_t device, void* native) {
    return {device, static_cast<Stream>(native)};
  }
  static void* native(const Queue& queue) noexcept { return queue.native(); }
  static void follow(Queue& queue, const Event& event);
  static Event record(Queue& queue) { return queue.record(); }
  static bool has_happened(const Event& event) noexcept;
  static void wait(const Event& event);
};

}  // namespace opdock::cuda
