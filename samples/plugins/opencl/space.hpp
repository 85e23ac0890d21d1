// The memory, queues and events of the devices of one OpenCL platform. A buffer is a cl_mem.
#pragma once

#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>
#include <opdock/cpp/space.hpp>

namespace opencl {

inline void check(cl_int status, std::string_view doing) {
  if (status == CL_SUCCESS) return;
  // Told so, the runtime frees what it has cached and tries again.
  const bool is_full = status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                       status == CL_INVALID_BUFFER_SIZE || status == CL_OUT_OF_HOST_MEMORY;
  opdock::fail(is_full ? OD_OUT_OF_MEMORY : OD_FAILED, "OpenCL error ", status, " while ", doing);
}

class Space {
 public:
  using Queue = cl::CommandQueue;
  using Event = cl::Event;

  explicit Space(std::vector<cl::Device> devices) : devices_(std::move(devices)) {
    cl_int status = CL_SUCCESS;
    context_ = cl::Context(devices_, nullptr, nullptr, nullptr, &status);
    check(status, "making a context");
  }

  const cl::Context& context() const { return context_; }

  void* allocate(int64_t /*device*/, int64_t bytes) const {
    cl_int status = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(context_(), CL_MEM_READ_WRITE, bytes, nullptr, &status);
    check(status, "allocating");
    return buffer;
  }

  static void deallocate(int64_t /*device*/, void* buffer, int64_t /*bytes*/) noexcept {
    clReleaseMemObject(static_cast<cl_mem>(buffer));
  }

  // Neither copy blocks: the runtime keeps both sides alive until it is done.
  static void upload(Queue& queue, void* buffer, int64_t offset, const void* from, int64_t bytes) {
    check(queue.enqueueWriteBuffer(borrow(buffer), CL_FALSE, offset, bytes, from), "uploading");
  }

  static void download(Queue& queue, void* buffer, int64_t offset, void* to, int64_t bytes) {
    check(queue.enqueueReadBuffer(borrow(buffer), CL_FALSE, offset, bytes, to), "downloading");
  }

  Queue make_queue(int64_t device, void* native) const {
    if (native != nullptr) return adopt(static_cast<cl_command_queue>(native));
    cl_int status = CL_SUCCESS;
    Queue queue(context_, devices_[device], 0, &status);
    check(status, "making a queue");
    return queue;
  }

  static void follow(Queue& queue, const Event& event) {
    const std::vector<Event> events{event};
    check(queue.enqueueBarrierWithWaitList(&events), "joining two queues");
  }

  static Event record(Queue& queue) {
    Event event;
    check(queue.enqueueMarkerWithWaitList(nullptr, &event), "recording an event");
    check(queue.flush(), "submitting work");  // or another queue could wait for it for ever
    return event;
  }

  // Work that failed has a negative status, and is over too.
  static bool has_happened(const Event& event) noexcept {
    return event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() <= CL_COMPLETE;
  }

  static void wait(const Event& event) { check(event.wait(), "waiting for the device"); }

 private:
  static cl::Buffer borrow(void* buffer) { return cl::Buffer(static_cast<cl_mem>(buffer), true); }

  Queue adopt(cl_command_queue native) const {
    Queue queue(native, true);
    if (queue.getInfo<CL_QUEUE_CONTEXT>()() != context_() ||
        (queue.getInfo<CL_QUEUE_PROPERTIES>() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
      opdock::fail(OD_INVALID_ARGUMENT,
                   "the queue must run in order, in the context of the extension opencl.context");
    }
    return queue;
  }

  std::vector<cl::Device> devices_;
  cl::Context context_;
};

void add_kernels(opdock::Registrar& registrar, const Space& space);

}  // namespace opencl
