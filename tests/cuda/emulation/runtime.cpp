// Two devices whose memory is the host's heap. Work runs as late as CUDA allows: only when it is
// waited for. So a missing wait gives a wrong result, and a buffer freed early is a use after free.
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "cuda_runtime.h"
#include "probe.hpp"

namespace {

constexpr int kDevices = 2;
constexpr size_t kDeviceBytes = 128 << 20;
constexpr size_t kAlignment = 256;

struct Backlog {
  std::deque<std::function<void()>> work;
  int64_t enqueued = 0;

  int64_t done() const { return enqueued - std::ssize(work); }
  void run_until(int64_t ticket) {
    while (done() < ticket) {
      work.front()();
      work.pop_front();
    }
  }
};

struct Allocation {
  int device;
  size_t bytes;
};

std::mutex mutex;  // for all of these
std::map<void*, Allocation> allocations;
size_t bytes_in_use[kDevices];
emulation::Counts counts;
bool next_kernel_fails = false;
cudaError_t lasting_error = cudaSuccess;

thread_local int current_device = 0;
// While it is set, this thread may only launch kernels and call the libraries.
thread_local cudaGraph_t capture = nullptr;

}  // namespace

struct CUstream_st {
  int device = current_device;
  std::shared_ptr<Backlog> backlog = std::make_shared<Backlog>();
};

struct CUevent_st {
  int device = current_device;
  std::shared_ptr<Backlog> backlog = std::make_shared<Backlog>();
  int64_t ticket = 0;
};

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work, int64_t* counter = nullptr) {
  if (stream->device != current_device) return cudaErrorInvalidResourceHandle;
  if (capture != nullptr) {
    if (counter == nullptr) return cudaErrorStreamCaptureUnsupported;
    capture->nodes.push_back(std::move(work));
    return cudaSuccess;
  }
  const std::lock_guard lock(mutex);
  if (counter != nullptr) ++*counter;
  ++counts.pending;
  ++stream->backlog->enqueued;
  stream->backlog->work.emplace_back([work = std::move(work)] {
    if (lasting_error == cudaSuccess) work();
    --counts.pending;
  });
  return cudaSuccess;
}

template <class Object>
cudaError_t create(Object** object) {
  *object = std::make_unique<Object>().release();
  return cudaSuccess;
}

template <class Object>
cudaError_t destroy(Object* object) {
  std::default_delete<Object>()(object);
  return cudaSuccess;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorLaunchFailure ? "unspecified launch failure" : "invalid argument";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"an emulation", kDeviceBytes, 9, 0};
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  const std::lock_guard lock(mutex);
  if (bytes > kDeviceBytes - bytes_in_use[current_device] ||
      posix_memalign(memory, kAlignment, bytes) != 0) {
    return cudaErrorMemoryAllocation;
  }
  allocations[*memory] = {current_device, bytes};
  bytes_in_use[current_device] += bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(mutex);
  const Allocation freed = allocations.at(memory);
  allocations.erase(memory);
  bytes_in_use[freed.device] -= freed.bytes;
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  return posix_memalign(memory, kAlignment, bytes) == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return create(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  stream->backlog->run_until(stream->backlog->enqueued);
  return destroy(stream);
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  *device = stream->device;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return enqueue(stream, [awaited = *event] { awaited.backlog->run_until(awaited.ticket); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return create(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  if (event->device != stream->device) return cudaErrorInvalidResourceHandle;
  const std::lock_guard lock(mutex);
  event->backlog = stream->backlog;
  event->ticket = stream->backlog->enqueued;
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::lock_guard lock(mutex);
  return event->backlog->done() < event->ticket ? cudaErrorNotReady : lasting_error;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  const std::lock_guard lock(mutex);
  event->backlog->run_until(event->ticket);
  return lasting_error;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t /*stream*/, cudaStreamCaptureMode /*mode*/) {
  return capture == nullptr ? create(&capture) : cudaErrorStreamCaptureUnsupported;
}

cudaError_t cudaStreamEndCapture(cudaStream_t /*stream*/, cudaGraph_t* graph) {
  *graph = std::exchange(capture, nullptr);
  return *graph != nullptr ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned /*flags*/) {
  create(executable);
  (*executable)->nodes = graph->nodes;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto run = [executable] {
    for (const auto& node : executable->nodes) node();
  };
  return enqueue(stream, run, &counts.graph_launches);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }

namespace emulation {

cudaError_t enqueue_kernel(cudaStream_t stream, dim3 grid, dim3 block,
                           std::function<void()> thread) {
  if (grid.x == 0 || grid.x > INT32_MAX || grid.y == 0 || grid.y > UINT16_MAX) {
    return cudaErrorInvalidConfiguration;
  }
  const auto run = [grid, block, thread = std::move(thread)] {
    if (next_kernel_fails || !run_grid(grid, block, thread)) lasting_error = cudaErrorLaunchFailure;
  };
  return enqueue(stream, run, &counts.launches);
}

cudaError_t enqueue_library_call(cudaStream_t stream, std::function<void()> work) {
  return enqueue(stream, std::move(work), &counts.library_calls);
}

const Probe kProbe{
    .counts = [] { return counts; },
    .make_stream =
        [](int device) { return std::make_unique<CUstream_st>(CUstream_st{device}).release(); },
    .destroy_stream = [](cudaStream_t stream) { cudaStreamDestroy(stream); },
    .enqueued_on = [](cudaStream_t stream) { return stream->backlog->enqueued; },
    .set_broken =
        [](bool is_broken) {
          next_kernel_fails = is_broken;
          lasting_error = cudaSuccess;
        },
};

}  // namespace emulation
