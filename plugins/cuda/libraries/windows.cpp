// Convolution and pooling by cuDNN.
#include "common/window.hpp"
#include "cuda/direct.hpp"
#include "cuda/libraries/libraries.hpp"
#include "cuda/moves.hpp"

namespace opdock::cuda {
namespace {

constexpr double kWindowFlopsPerNs = 30'000;

int narrow(int64_t value) {
  if (value > INT32_MAX) decline("cuDNN counts in 32 bits");
  return static_cast<int>(value);
}

// Where extents of 1 let x pass for both layouts, plain is taken.
bool is_channels_last(const DescView& x) {
  return !x.is_plain() && x.matches(Layout::channels_last(x.rank()));
}

void check_window(const Signature& call) {
  const bool pools = call.op() != "conv";
  // Pooling has no query that would say which GPUs take it.
  if (pools && call.output().dtype() == DType::kBFloat16) decline("it does not pool bfloat16");
  for (const common::WindowAxis& axis : common::window_of(call)) {
    const int64_t windows = (axis.input + 2 * axis.before - axis.reach()) / axis.stride + 1;
    if (axis.before != axis.after || axis.overhang() > 0 || axis.output != windows) {
      decline("it pads both sides of an axis alike");
    }
    if (pools && axis.dilation > 1) decline("it does not dilate a pooling window");
  }
}

Offer window_offer(const Signature& call, bool tf32) {
  const DescView x = call.input(0);
  if (tf32 && x.dtype() != DType::kFloat32) decline("it takes only float32");
  if (x.elements() == 0) decline("its input is empty");
  check_window(call);
  const Layout layout =
      is_channels_last(x) ? Layout::channels_last(x.rank()) : Layout::plain(x.rank());
  Offer made{.cost_ns = tf32 ? kOnlyByRuleNs : cost_ns(call, flops_of(call), kWindowFlopsPerNs),
             .inputs = {Desc::dense(x, layout)},
             .outputs = {Desc::dense(call.output(), layout)}};
  if (call.input_count() > 1) made.inputs.emplace_back(Desc::dense(call.input(1), layout));
  return made;
}

// cuDNN wants two spatial axes at least, so a line gets a height of 1.
Sliding::Sizes sizes_of(Ints shape) {
  narrow(element_count(shape));
  Sliding::Sizes sizes(shape.begin(), shape.end());
  if (sizes.size() == 3) sizes.insert(sizes.begin() + 2, 1);
  return sizes;
}

// It tells the layout from the strides, so axes of extent 1 need theirs too.
Sliding::Sizes strides_of(const Sliding::Sizes& shape, bool channels_last) {
  const int rank = static_cast<int>(shape.size());
  const Layout layout = channels_last ? Layout::channels_last(rank) : Layout::plain(rank);
  Sliding::Sizes strides(rank);
  for (int i = rank - 1, step = 1; i >= 0; step *= shape[layout.order[i--]]) {
    strides[layout.order[i]] = step;
  }
  return strides;
}

Sliding sliding_of(const Call& call, const WindowJob& job, bool tf32) {
  const auto is_plain = [](const DescView& desc) { return desc.rank() == 1 || desc.is_plain(); };
  Sliding sliding{
      .op = job.op,
      .dtype = call.output.dtype(),
      .tf32 = tf32,
      .channels_last = !is_plain(call.output) || !std::ranges::all_of(call.inputs, is_plain),
      .groups = narrow(job.groups),
      .x = sizes_of(call.inputs[0].shape()),
      .y = sizes_of(call.output.shape())};
  sliding.x_strides = strides_of(sliding.x, sliding.channels_last);
  sliding.y_strides = strides_of(sliding.y, sliding.channels_last);
  sliding.filters = {sliding.y[1], narrow(job.channels)};
  if (job.op == WindowOp::kConv) narrow(call.inputs[1].elements());
  for (const WindowJob::Axis& axis : std::span(job.axes).last(sliding.x.size() - 2)) {
    sliding.filters.push_back(narrow(axis.taps));
    sliding.padding.push_back(narrow(axis.before));
    sliding.stride.push_back(narrow(axis.stride));
    sliding.dilation.push_back(narrow(axis.dilation));
  }
  return sliding;
}

// The sums are added to the bias, rather than it to them, so that a 16-bit result is rounded once.
Work spread_bias(const Call& call) {
  Nest nest;
  for (int axis = 0; axis < call.output.rank(); ++axis) {
    nest.add(call.output.extent(axis),
             {stride_of(call.output, axis), axis == 1 ? stride_of(call.inputs[2], 0) : Stride()});
  }
  return plan_copy(call.output.dtype(), 2, nest);
}

Work slide(const Call& call, PerDevice<Dnn>& handles, bool tf32) {
  const WindowJob job = window_job(call);
  const Sliding sliding = sliding_of(call, job, tf32);
  const std::shared_ptr<Dnn> dnn = handles.on(call.device());
  const DeviceScope scope(call.device());
  const Dnn::Plan plan = dnn->plan(sliding);
  const Work bias = call.inputs.size() > 2 ? spread_bias(call) : Work();
  const auto enqueue = [dnn, plan, job, bias](const Launch& launch) {
    const Dnn::Operands operands{launch.input(0).data,
                                 job.op == WindowOp::kConv ? launch.input(1).data : nullptr,
                                 launch.output().data, launch.frame.scratch, bool(bias.enqueue)};
    // A view may start anywhere, but cuDNN has planned for aligned tensors.
    for (const void* address :
         {operands.x, operands.filters, static_cast<const void*>(operands.y)}) {
      if (reinterpret_cast<uintptr_t>(address) % kVectorBytes != 0) {
        return enqueue_window(launch, job);
      }
    }
    if (bias.enqueue) bias.enqueue(launch);
    plan.enqueue(launch.stream(), operands);
  };
  return {enqueue, plan.workspace_bytes};
}

}  // namespace

void add_cudnn(Registrar& registrar) {
  auto& handles = registrar.keep<PerDevice<Dnn>>();
  const auto add = [&](std::string_view op, std::string_view name, bool tf32) {
    add_kernel(registrar, op, name,
               {[tf32](const Signature& call) { return window_offer(call, tf32); },
                [&handles, tf32](const Call& call) { return slide(call, handles, tf32); }});
  };
  for (const char* op : {"conv", "max_pool", "avg_pool"}) add(op, "cudnn", false);
  add("conv", "cudnn_tf32", true);
}

}  // namespace opdock::cuda
