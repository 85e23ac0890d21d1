// Two devices whose memory is the host's heap. Work runs as late as CUDA allows: only when it is
// waited for. So a missing wait gives a wrong result, and a buffer freed early is a use after free.
#include <array>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "cuda_runtime.h"
#include "probe.hpp"

struct CUctx_st {
  std::atomic<bool> is_made{false};
};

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

// What a runtime that is itself static may still use. Like CUDA's, it is never destroyed.
template <class T>
T& lasting() {
  static T& object = *std::make_unique<T>().release();
  return object;
}

struct PinnedRange {
  size_t bytes;
  bool is_registered;
};

std::mutex mutex;  // for all of these
auto& allocations = lasting<std::map<void*, Allocation>>();
auto& pinned = lasting<std::map<const char*, PinnedRange, std::greater<>>>();
auto& capturing_handles = lasting<std::map<const void*, cudaStream_t>>();
auto& capture_interruption = lasting<std::function<void()>>();
size_t bytes_in_use[kDevices];
emulation::Counts counts;
bool next_kernel_fails = false;
cudaError_t lasting_error = cudaSuccess;

CUctx_st contexts[kDevices];
thread_local CUctx_st* current_context = nullptr;
// While it is set, this thread may only launch kernels and call the libraries, on that stream.
thread_local cudaGraph_t capture = nullptr;
thread_local cudaStream_t captured_stream = nullptr;

// Nearly every call does this: on a thread that has no context, it makes the first device's.
int current_device() {
  if (current_context == nullptr) cudaSetDevice(0);
  return static_cast<int>(current_context - contexts);
}

const PinnedRange* range_of(const void* memory) {
  const auto* address = static_cast<const char*>(memory);
  const auto found = pinned.lower_bound(address);
  const bool is_inside =
      found != pinned.end() && static_cast<size_t>(address - found->first) < found->second.bytes;
  return is_inside ? &found->second : nullptr;
}

}  // namespace

struct CUstream_st {
  int device = current_device();
  std::shared_ptr<Backlog> backlog = std::make_shared<Backlog>();
};

struct CUevent_st {
  int device = current_device();
  std::shared_ptr<Backlog> backlog = std::make_shared<Backlog>();
  int64_t ticket = 0;
};

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

bool is_legacy(cudaStream_t stream) { return reinterpret_cast<uintptr_t>(stream) == 1; }

// cudaStreamLegacy stands for a stream of the current device.
cudaStream_t resolved(cudaStream_t stream) {
  static auto& legacy = lasting<std::array<CUstream_st, kDevices>>();
  const int device = current_device();
  if (!is_legacy(stream)) return stream;
  legacy[device].device = device;
  return &legacy[device];
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work, int64_t* counter = nullptr) {
  stream = resolved(stream);
  if (stream->device != current_device()) return cudaErrorInvalidResourceHandle;
  if (capture != nullptr) {
    if (counter == nullptr || stream != captured_stream) return cudaErrorStreamCaptureUnsupported;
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
  current_device();
  std::default_delete<Object>()(object);
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned /*flags*/,
                                             void* /*status*/) {
  int (*get)(CUctx_st**) = [](CUctx_st** context) {
    *context = current_context;
    return 0;
  };
  int (*set)(CUctx_st*) = [](CUctx_st* context) {
    current_context = context;
    return 0;
  };
  const std::string_view name = symbol;
  *function = name == "cuCtxGetCurrent"   ? reinterpret_cast<void*>(get)
              : name == "cuCtxSetCurrent" ? reinterpret_cast<void*>(set)
                                          : nullptr;
  return cudaSuccess;
}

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
  *device = current_context != nullptr ? current_device() : 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  current_context = &contexts[device];
  current_context->is_made = true;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  const std::lock_guard lock(mutex);
  if (bytes > kDeviceBytes - bytes_in_use[current_device()] ||
      posix_memalign(memory, kAlignment, bytes) != 0) {
    return cudaErrorMemoryAllocation;
  }
  allocations[*memory] = {current_device(), bytes};
  ++counts.mallocs;
  bytes_in_use[current_device()] += bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(mutex);
  current_device();
  ++counts.frees;
  const Allocation freed = allocations.at(memory);
  allocations.erase(memory);
  bytes_in_use[freed.device] -= freed.bytes;
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  current_device();
  if (posix_memalign(memory, kAlignment, bytes) != 0) return cudaErrorMemoryAllocation;
  const std::lock_guard lock(mutex);
  pinned[static_cast<char*>(*memory)] = {bytes, false};
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  current_device();
  const std::lock_guard lock(mutex);
  pinned.erase(static_cast<char*>(memory));
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned /*flags*/) {
  current_device();
  const std::lock_guard lock(mutex);
  if (range_of(memory) != nullptr) return cudaErrorHostMemoryAlreadyRegistered;
  pinned[static_cast<char*>(memory)] = {bytes, true};
  ++counts.registered;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  current_device();
  const std::lock_guard lock(mutex);
  if (pinned.erase(static_cast<char*>(memory)) == 0) return cudaErrorHostMemoryNotRegistered;
  --counts.registered;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* memory) {
  current_device();
  const std::lock_guard lock(mutex);
  attributes->type = range_of(memory) != nullptr ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return enqueue(stream, [=] {
    const PinnedRange* source = range_of(from);
    if (source != nullptr && source->is_registered)
      counts.bytes_from_registered += static_cast<int64_t>(bytes);
    std::memcpy(to, from, bytes);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return create(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  stream->backlog->run_until(stream->backlog->enqueued);
  return destroy(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  Backlog& backlog = *resolved(stream)->backlog;
  const std::lock_guard lock(mutex);
  backlog.run_until(backlog.enqueued);
  return lasting_error;
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  *device = resolved(stream)->device;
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
  stream = resolved(stream);
  if (event->device != stream->device) return cudaErrorInvalidResourceHandle;
  const std::lock_guard lock(mutex);
  event->backlog = stream->backlog;
  event->ticket = stream->backlog->enqueued;
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  current_device();
  const std::lock_guard lock(mutex);
  return event->backlog->done() < event->ticket ? cudaErrorNotReady : lasting_error;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  current_device();
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  const std::lock_guard lock(mutex);
  event->backlog->run_until(event->ticket);
  return lasting_error;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (capture != nullptr || is_legacy(stream)) return cudaErrorStreamCaptureUnsupported;
  captured_stream = stream;
  return create(&capture);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::lock_guard lock(mutex);
  std::erase_if(capturing_handles, [&](const auto& entry) { return entry.second == stream; });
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

cudaError_t enqueue_library_call(cudaStream_t stream, std::function<void()> work,
                                 const void* handle) {
  std::function<void()> interruption;
  if (handle != nullptr) {
    const std::lock_guard lock(mutex);
    const auto joined = capturing_handles.find(handle);
    if (joined != capturing_handles.end() && joined->second != stream)
      return cudaErrorStreamCaptureUnsupported;
    if (capture != nullptr) {
      capturing_handles[handle] = stream;
      interruption.swap(capture_interruption);
    }
  }
  if (interruption) interruption();
  return enqueue(stream, std::move(work), &counts.library_calls);
}

namespace {

void enqueue_for_host(cudaStream_t stream, std::function<void()> work) {
  CUctx_st* const own = std::exchange(current_context, &contexts[stream->device]);
  enqueue(stream, std::move(work));
  current_context = own;
}

}  // namespace

void emulated_copy(cudaStream_t stream, void* to, const void* from, int64_t bytes) {
  enqueue_for_host(stream, [=] { std::memcpy(to, from, bytes); });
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
    .take_context = [](int device) { return contexts[device].is_made.exchange(false); },
    .enqueue = enqueue_for_host,
    .interrupt_capture =
        [](std::function<void()> interruption) { capture_interruption = std::move(interruption); },
};

}  // namespace emulation
