#include "core/eager/launch.hpp"

#include "core/base/stack_array.hpp"
#include "core/memory/host_spaces.hpp"
#include "core/reports/profiler.hpp"
#include "registry/offers.hpp"

namespace opdock::core {
namespace {

struct KernelFrame : od_frame {
  Context& context;
  const Selection& selection;
  Outputs tensors;
  od_operand* operands;
};

od_error* allocate_dynamic_output(const od_frame* raw, int32_t index, const int64_t* shape) {
  const auto& frame = *static_cast<const KernelFrame*>(raw);
  return guard(od_get_api(), [&] {
    if (index < 0 || index >= std::ssize(frame.tensors) || frame.tensors[index]) {
      fail(OD_FAILED, "output ", index, " is not one that waits for its shape");
    }
    const Descriptor& open = *frame.selection.outputs[index];
    const Ints extents = given(shape, open.rank(), "the extents");
    const auto fits = [](int64_t known, int64_t extent) {
      return extent >= 0 && (known == OD_UNKNOWN || known == extent);
    };
    if (!std::ranges::equal(open.shape(), extents, fits)) {
      fail(OD_FAILED, "shape ", extents, " does not fit output ", index, ", ", open.summary());
    }
    const Desc desc = Desc::dense(open.dtype(), extents, Layout::plain(open.rank()));
    frame.tensors[index] = frame.context.allocate(Descriptor::make(desc, open.device()));
    frame.operands[index] = frame.tensors[index]->operand();
  });
}

[[noreturn, gnu::cold]] void kernel_failed(const Selection& selection, od_error* error) {
  registry::rethrow(od_get_api(), error,
                    text(selection.op().name, ": ", registry::full_name(*selection.kernel)));
}

[[gnu::always_inline]] inline void give_random_state(Context& context, const Selection& selection,
                                                     od_frame& frame) {
  frame.random_seed = context.random_seed;
  frame.random_counter = context.random_counter;
  if (selection.op().has_flag(OD_OP_RANDOM)) ++context.random_counter;
}

[[gnu::always_inline]] inline void* host_scratch(Context& context, const Selection& selection) {
  const bool is_needed = selection.scratch_bytes > 0 && selection.device->is_host();
  return is_needed ? context.scratch(*selection.device, selection.scratch_bytes).buffer() : nullptr;
}

// A slice_update in place writes only its slice.
[[gnu::noinline]] int64_t bytes_written(const Selection& selection, const od_operand& first,
                                        const od_operand& output) {
  if (first.buffer != output.buffer || first.offset != output.offset)
    return selection.outputs[0]->bytes();
  const auto range = selection.inference.attributes();  // begin, end and step
  int64_t bytes = size_of(selection.outputs[0]->dtype());
  for (int axis = 0; axis < range[0].count; ++axis)
    bytes *= (range[1].as.integers[axis] - range[0].as.integers[axis]) / range[2].as.integers[axis];
  return bytes;
}

[[gnu::always_inline]] inline void count_run(Context& context, const Selection& selection,
                                             const od_operand* operands) {
  count(selection.kernel->plugin->calls);
  if (selection.is_fallback) count(context.counters().fallbacks);
  if (!selection.op().has_flag(OD_OP_MOVES_DATA)) return;
  if (&selection.op() == context.runtime().ops().slice_update)
    return count(context.counters().bytes_copied,
                 bytes_written(selection, operands[0], operands[2]));
  for (const DescriptorRef& output : selection.outputs)
    count(context.counters().bytes_copied, output->bytes());
}

[[gnu::always_inline]] inline void run(const KernelFrame& frame) {
  const Selection& selection = frame.selection;
  if (od_error* error = selection.kernel->run(selection.prepared.get(), &frame))
    kernel_failed(selection, error);
  for (const TensorRef& output : frame.tensors) {
    if (!output)
      kernel_failed(selection, od_error_create(OD_FAILED, "it left an output unallocated"));
  }
}

void run_on_device(KernelFrame& frame, Inputs inputs) {
  const Selection& selection = frame.selection;
  Storage* scratch = nullptr;
  if (selection.scratch_bytes > 0) {
    scratch = &frame.context.scratch(*selection.device, selection.scratch_bytes);
    frame.scratch = scratch->buffer();
  }
  if (!selection.device->has_queues()) return run(frame);

  Queue::Work work{.name = selection.op().name, .prepared = selection.prepared};
  for (const Tensor* input : inputs) work.reads.push_back(&input->storage());
  if (scratch != nullptr) work.writes.push_back(scratch);
  bool dynamic = false;
  for (const TensorRef& output : frame.tensors) {
    if (output) work.writes.push_back(&output->storage());
    dynamic = dynamic || !output;
  }
  Queue& queue = frame.context.queue(*selection.device);
  try {
    queue.submit(std::move(work), [&](void* raw) {
      frame.queue = raw;
      run(frame);
    });
  } catch (...) {
    if (dynamic) queue.drain();
    throw;
  }
  // Outputs that were allocated meanwhile carry no fence.
  if (dynamic) queue.finish();
}

[[gnu::noinline]] void run_timed(KernelFrame frame, Inputs inputs) {
  const Device& device = *frame.selection.device;
  const auto start = Profiler::Clock::now();
  device.is_host() ? run(frame) : run_on_device(frame, inputs);
  if (device.has_queues()) frame.context.queue(device).drain();
  const size_t count = frame.input_count + frame.output_count;
  frame.context.profiler->add_kernel(frame.context, frame.selection, {frame.inputs, count}, start);
}

}  // namespace

void launch(Context& context, const Selection& selection, Inputs inputs, Outputs outputs) {
  context.stop_if_cancelled();
  if (!selection.is_brief()) context.announce_long_work();
  const StackArray<od_operand> operands(inputs.size() + outputs.size());
  od_operand* next = &operands[0];
  for (const Tensor* input : inputs) *next++ = input->operand();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const DescriptorRef& desc = selection.outputs[i];
    if (!outputs[i] && !desc->is_dynamic()) outputs[i] = context.allocate(desc);
    next[i] = outputs[i] ? outputs[i]->operand() : od_operand{desc->get(), nullptr, 0};
  }

  KernelFrame frame{empty_frame(context.dispatcher(), host_scratch(context, selection), nullptr),
                    context, selection, outputs, next};
  frame.input_count = static_cast<int32_t>(inputs.size());
  frame.output_count = static_cast<int32_t>(outputs.size());
  frame.inputs = &operands[0];
  frame.outputs = next;
  frame.allocate_output = allocate_dynamic_output;
  give_random_state(context, selection, frame);
  if (context.profiler) [[unlikely]] {
    run_timed(frame, inputs);
  } else {
    selection.device->is_host() ? run(frame) : run_on_device(frame, inputs);
  }
  count_run(context, selection, frame.inputs);
}

void launch(Context& context, const Selection& selection, od_frame& frame) {
  context.stop_if_cancelled();
  give_random_state(context, selection, frame);
  if (od_error* error = selection.kernel->run(selection.prepared.get(), &frame))
    kernel_failed(selection, error);
  count_run(context, selection, frame.inputs);
}

void transfer(Context& context, const Tensor& source, const Tensor& target) {
  const int64_t begin = source.desc().span_begin();
  const int64_t bytes = source.desc().span_bytes();
  if (bytes == 0) return;
  context.announce_long_work();
  const bool uploads = source.device().is_host();
  const Tensor& remote = uploads ? target : source;
  const Device& device = remote.device();
  const od_space_def& space = *device.driver;
  if (uploads) offer_if_pinned(source.device(), source.storage().address(), device);
  const auto enqueue = [&](void* queue) {
    void* buffer = remote.storage().buffer();
    const int64_t offset = remote.offset() + begin;
    if (od_error* error = uploads ? space.upload(space.state, remote.device().index, queue, buffer,
                                                 offset, source.data() + begin, bytes)
                                  : space.download(space.state, remote.device().index, queue,
                                                   buffer, offset, target.data() + begin, bytes)) {
      registry::rethrow(od_get_api(), error, text("a transfer failed on ", device.name));
    }
  };

  const auto start = context.profiler ? Profiler::Clock::now() : Profiler::Clock::time_point();
  if (device.has_queues()) {
    Queue::Work work{.name = "a transfer", .host_memory = &(uploads ? source : target).storage()};
    (uploads ? work.writes : work.reads).push_back(&remote.storage());
    Queue& queue = context.queue(device);
    queue.submit(std::move(work), enqueue);
    // The host may change exposed memory as soon as it has control again.
    if (!uploads || source.storage().is_exposed()) queue.finish();
    if (context.profiler) queue.drain();
    if (!uploads) throw_if_write_failed(source.storage());
  } else {
    enqueue(nullptr);
  }
  if (context.profiler) context.profiler->add_transfer(context, source.desc(), device, start);
  count(context.counters().transfers);
  count(context.counters().bytes_copied, bytes);
}

TensorRef transferred(Context& context, const Tensor& source, const Device& device) {
  TensorRef target = context.allocate(Descriptor::make(source.desc(), &device));
  transfer(context, source, *target);
  return target;
}

}  // namespace opdock::core
