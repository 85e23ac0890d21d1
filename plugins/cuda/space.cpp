#include "cuda/space.hpp"

#include <cuda_runtime_api.h>

#include <cstring>
#include <utility>

namespace opdock::cuda {
namespace {

constexpr int64_t kStageBytes = 2 << 20;
// Several times the work that the runtime lets a queue have in flight.
constexpr size_t kFaults = 4096;
constexpr int kOldestCapability = 75;

std::shared_ptr<char> allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check_status(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
               "allocating pinned memory");
  return {static_cast<char*>(memory), cudaFreeHost};
}

std::shared_ptr<CUevent_st> make_event() {
  cudaEvent_t event = nullptr;
  check_status(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  return {event, cudaEventDestroy};
}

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
  int current = 0;
  check_status(cudaGetDevice(&current), "choosing a device");
  // Even for the current one, since this binds its context to a new thread, as cuBLAS needs.
  check_status(cudaSetDevice(static_cast<int>(device)), "choosing a device");
  if (current != device) previous_ = current;
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) cudaSetDevice(previous_);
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
    check_status(cudaStreamCreateWithFlags(&native, cudaStreamNonBlocking), "making a stream");
    stream_ = {native, cudaStreamDestroy};
  } else {
    int owner = 0;
    check_status(cudaStreamGetDevice(native, &owner), "adopting the host's stream");
    if (owner != device) {
      fail(OD_INVALID_ARGUMENT, "the stream belongs to cuda:", owner, ", not to cuda:", device);
    }
    stream_ = {native, [](Stream /*the host's*/) {}};
  }
  faults_ = allocate_pinned(kFaults * sizeof(Fault));
}

Queue::Stage::~Stage() {
  if (fetched) cudaEventSynchronize(fetched.get());
}

// Small uploads share a stage. The host waits only when it is all the stages ahead of the device.
void Queue::upload(char* target, const char* source, int64_t bytes) {
  const DeviceScope scope(device_);
  while (bytes > 0) {
    if (staged_ == kStageBytes) {
      stage_ = (stage_ + 1) % stages_.size();
      staged_ = 0;
    }
    Stage& stage = stages_[stage_];
    if (!stage.memory) stage.memory = allocate_pinned(kStageBytes);
    if (!stage.fetched) stage.fetched = make_event();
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

Fault* Queue::watch(int64_t extent) {
  Fault* fault = reinterpret_cast<Fault*>(faults_.get()) + faults_taken_++ % kFaults;
  *fault = {};
  watches_.push_back({{faults_, fault}, extent});
  return fault;
}

Event Queue::record() {
  const DeviceScope scope(device_);
  Event event{make_event()};
  check_status(cudaEventRecord(event.raw.get(), stream()), "recording an event");
  event.watches.swap(watches_);
  return event;
}

// In this mode, other threads may go on allocating and waiting.
void Queue::begin_graph() {
  const DeviceScope scope(device_);
  check_status(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal),
               "starting a graph");
}

CUgraphExec_st* Queue::end_graph() {
  const DeviceScope scope(device_);
  const bool may_fault = !std::exchange(watches_, {}).empty();
  cudaGraph_t captured = nullptr;
  check_status(cudaStreamEndCapture(stream(), &captured), "ending a graph");
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(captured, cudaGraphDestroy);
  // Its launches would share one fault, and so could not tell which of them had failed.
  if (may_fault) fail(OD_UNSUPPORTED, "a graph cannot report an index that is out of range");
  cudaGraphExec_t graph = nullptr;
  check_status(cudaGraphInstantiate(&graph, captured, 0), "instantiating a graph");
  return graph;
}

void Queue::launch_graph(CUgraphExec_st* graph) const {
  const DeviceScope scope(device_);
  check_status(cudaGraphLaunch(graph, stream()), "launching a graph");
}

void Queue::destroy_graph(CUgraphExec_st* graph) noexcept { cudaGraphExecDestroy(graph); }

void* Space::allocate(int64_t device, int64_t bytes) {
  const DeviceScope scope(device);
  void* buffer = nullptr;
  check_status(cudaMalloc(&buffer, std::max<int64_t>(bytes, 1)), "allocating");
  return buffer;
}

// The address tells CUDA the device.
void Space::deallocate(int64_t /*device*/, void* buffer, int64_t /*bytes*/) noexcept {
  cudaFree(buffer);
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
  return cudaEventQuery(event.raw.get()) != cudaErrorNotReady;
}

void Space::wait(const Event& event) {
  check_status(cudaEventSynchronize(event.raw.get()), "waiting for the device");
  for (const Watch& watch : event.watches) {
    if (watch.fault->raised == 0) continue;
    fail(OD_OUT_OF_RANGE, "index ", watch.fault->index, " is out of range for an axis of extent ",
         watch.extent);
  }
}

}  // namespace opdock::cuda
