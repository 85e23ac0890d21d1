#include "cuda/space.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace opdock::cuda {
namespace {

constexpr int64_t kStageBytes = 2 << 20;
constexpr size_t kFaultsInPage = 1024;
constexpr int kOldestCapability = 75;

// `last_use` is waited for before the memory is freed.
std::shared_ptr<char> allocate_pinned(size_t bytes, std::shared_ptr<CUevent_st> last_use = {}) {
  void* memory = nullptr;
  check_status(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
               "allocating pinned memory");
  return owned(static_cast<char*>(memory), [last_use = std::move(last_use)](char* own) {
    if (last_use) cudaEventSynchronize(last_use.get());
    cudaFreeHost(own);
  });
}

bool is_pinned(const void* memory) {
  cudaPointerAttributes attributes{};
  check_status(cudaPointerGetAttributes(&attributes, memory), "uploading");
  return attributes.type == cudaMemoryTypeHost;
}

std::shared_ptr<CUevent_st> make_event() {
  cudaEvent_t event = nullptr;
  check_status(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  return owned(event, cudaEventDestroy);
}

std::shared_ptr<CUstream_st> make_stream() {
  Stream stream = nullptr;
  check_status(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return owned(stream, cudaStreamDestroy);
}

// The runtime has no way to leave a thread without a device: only the driver has.
struct Driver {
  static const Driver& get() {
    static const Driver driver;
    return driver;
  }
  template <class Function>
  static Function* find(const char* name) {
    void* found = nullptr;
    check_status(
        cudaGetDriverEntryPointByVersion(name, &found, CUDART_VERSION, cudaEnableDefault, nullptr),
        "asking the driver");
    if (found == nullptr) fail(OD_FAILED, "the NVIDIA driver lacks ", name);
    return reinterpret_cast<Function*>(found);
  }

  int (*get_context)(CUctx_st**) = find<int(CUctx_st**)>("cuCtxGetCurrent");
  int (*set_context)(CUctx_st*) = find<int(CUctx_st*)>("cuCtxSetCurrent");
};

std::string why_no_device(cudaError_t status) {
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    return text("no NVIDIA driver for CUDA ", CUDART_VERSION / 1000, " is installed");
  }
  return cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status);
}

}  // namespace

void check_status(int status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears it, unless it has ruined the device's context
  // Told so, the runtime frees what it has cached and tries again.
  fail(status == cudaErrorMemoryAllocation ? OD_OUT_OF_MEMORY : OD_FAILED,
       cudaGetErrorString(static_cast<cudaError_t>(status)), " (CUDA error ", status, ") while ",
       doing);
}

DeviceScope::DeviceScope(int64_t device) {
  Driver::get().get_context(&previous_);
  check_status(cudaSetDevice(static_cast<int>(device)), "choosing a device");
}

DeviceScope::~DeviceScope() { Driver::get().set_context(previous_); }

int64_t DeviceScope::current() {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

Devices find_devices() {
  Devices found;
  if (const cudaError_t status = cudaGetDeviceCount(&found.count);
      status != cudaSuccess || found.count == 0) {
    return {0, {"no device: " + why_no_device(status)}};
  }
  for (int i = 0; i < found.count; ++i) {
    cudaDeviceProp device{};
    check_status(cudaGetDeviceProperties(&device, i), "describing a device");
    const int capability = device.major * 10 + device.minor;
    found.notes.push_back(text("cuda:", i, " is ", std::string_view(device.name), ", sm_",
                               capability, ", ", device.totalGlobalMem >> 20U, " MiB",
                               capability < kOldestCapability ? ": too old for the kernels" : ""));
  }
  return found;
}

Queue::Queue(int64_t device, Stream native) : device_(device) {
  const DeviceScope scope(device);
  if (native == nullptr) {
    stream_ = make_stream();
  } else {
    int owner = 0;
    check_status(cudaStreamGetDevice(native, &owner), "adopting the host's stream");
    if (owner != device) {
      fail(OD_INVALID_ARGUMENT, "the stream belongs to cuda:", owner, ", not to cuda:", device);
    }
    stream_ = {native, [](Stream /*the host's*/) {}};
  }
}

void Queue::upload(char* target, const char* source, int64_t bytes) {
  const DeviceScope scope(device_);
  if (!is_pinned(source) || !is_pinned(source + bytes - 1)) return stage(target, source, bytes);
  check_status(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, stream()),
               "uploading");
}

// Small uploads share a stage. The host waits only when it is all the stages ahead of the device.
void Queue::stage(char* target, const char* source, int64_t bytes) {
  while (bytes > 0) {
    if (staged_ == kStageBytes) {
      stage_ = (stage_ + 1) % stages_.size();
      staged_ = 0;
    }
    Stage& stage = stages_[stage_];
    if (!stage.fetched) stage.fetched = make_event();
    if (!stage.memory) stage.memory = allocate_pinned(kStageBytes, stage.fetched);
    if (staged_ == 0) check_status(cudaEventSynchronize(stage.fetched.get()), "uploading");
    const int64_t piece = std::min(bytes, kStageBytes - staged_);
    char* pinned = stage.memory.get() + staged_;
    std::memcpy(pinned, source, piece);
    staged_ += groups_of(piece, kVectorBytes) * kVectorBytes;
    check_status(cudaMemcpyAsync(target, pinned, piece, cudaMemcpyHostToDevice, stream()),
                 "uploading");
    check_status(cudaEventRecord(stage.fetched.get(), stream()), "uploading");
    target += piece;
    source += piece;
    bytes -= piece;
  }
}

int64_t Queue::fetch(const int64_t* number) const {
  int64_t value = 0;
  check_status(cudaMemcpyAsync(&value, number, sizeof value, cudaMemcpyDeviceToHost, stream()),
               "downloading");
  check_status(cudaStreamSynchronize(stream()), "waiting for the device");
  return value;
}

Fault* Queue::watch(int64_t extent) {
  // Its launches would share one fault, and so could not tell which of them had failed.
  if (is_capturing_) fail(OD_UNSUPPORTED, "a graph cannot report an index that is out of range");
  if (fault_pages_.empty() || faults_taken_ == kFaultsInPage) {
    const auto idle =
        std::ranges::find_if(fault_pages_, [](const auto& page) { return page.use_count() == 1; });
    if (idle != fault_pages_.end()) {
      std::swap(*idle, fault_pages_.back());
    } else {
      fault_pages_.push_back(allocate_pinned(kFaultsInPage * sizeof(Fault)));
    }
    faults_taken_ = 0;
  }
  Fault* fault = reinterpret_cast<Fault*>(fault_pages_.back().get()) + faults_taken_++;
  *fault = {};
  watches_.push_back({{fault_pages_.back(), fault}, extent});
  return fault;
}

Event Queue::record() {
  const DeviceScope scope(device_);
  Event event{device_, make_event()};
  check_status(cudaEventRecord(event.raw.get(), stream()), "recording an event");
  event.watches.swap(watches_);
  return event;
}

// In this mode, other threads may go on allocating and waiting.
void Queue::begin_graph() {
  const DeviceScope scope(device_);
  if (!capturing_) capturing_ = make_stream();
  check_status(cudaStreamBeginCapture(capturing_.get(), cudaStreamCaptureModeThreadLocal),
               "starting a graph");
  is_capturing_ = true;
}

std::shared_ptr<CUgraphExec_st> Queue::end_graph() {
  is_capturing_ = false;
  const DeviceScope scope(device_);
  cudaGraph_t captured = nullptr;
  check_status(cudaStreamEndCapture(capturing_.get(), &captured), "ending a graph");
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(captured, cudaGraphDestroy);
  cudaGraphExec_t graph = nullptr;
  check_status(cudaGraphInstantiate(&graph, captured, 0), "instantiating a graph");
  return owned(graph, cudaGraphExecDestroy);
}

void Queue::launch_graph(CUgraphExec_st* graph) const {
  const DeviceScope scope(device_);
  check_status(cudaGraphLaunch(graph, stream()), "launching a graph");
}

void* Space::allocate(int64_t device, int64_t bytes) {
  const DeviceScope scope(device);
  void* buffer = nullptr;
  check_status(cudaMalloc(&buffer, std::max<int64_t>(bytes, 1)), "allocating");
  return buffer;
}

void Space::deallocate(int64_t device, void* buffer, int64_t /*bytes*/) noexcept {
  try_on(device, [&] { cudaFree(buffer); });
}

void Space::pin(int64_t device, void* memory, int64_t bytes) {
  const DeviceScope scope(device);
  check_status(cudaHostRegister(memory, bytes, cudaHostRegisterPortable), "pinning memory");
}

void Space::unpin(int64_t device, void* memory) noexcept {
  try_on(device, [&] { cudaHostUnregister(memory); });
}

void Space::upload(Queue& queue, void* buffer, int64_t offset, const void* source, int64_t bytes) {
  queue.upload(static_cast<char*>(buffer) + offset, static_cast<const char*>(source), bytes);
}

// Into pageable memory CUDA may block, but the runtime waits for each download at once anyway.
void Space::download(Queue& queue, void* buffer, int64_t offset, void* target, int64_t bytes) {
  const DeviceScope scope(queue.device());
  check_status(cudaMemcpyAsync(target, static_cast<char*>(buffer) + offset, bytes,
                               cudaMemcpyDeviceToHost, queue.stream()),
               "downloading");
}

void Space::follow(Queue& queue, const Event& event) {
  const DeviceScope scope(queue.device());
  check_status(cudaStreamWaitEvent(queue.stream(), event.raw.get(), 0), "joining two queues");
}

// Work that has failed is over too.
bool Space::has_happened(const Event& event) noexcept {
  bool is_over = true;
  try_on(event.device, [&] { is_over = cudaEventQuery(event.raw.get()) != cudaErrorNotReady; });
  return is_over;
}

void Space::wait(const Event& event) {
  const DeviceScope scope(event.device);
  check_status(cudaEventSynchronize(event.raw.get()), "waiting for the device");
  for (const Watch& watch : event.watches) {
    if (watch.fault->raised == 0) continue;
    fail(OD_OUT_OF_RANGE, "index ", watch.fault->index, " is out of range for an axis of extent ",
         watch.extent);
  }
}

}  // namespace opdock::cuda
