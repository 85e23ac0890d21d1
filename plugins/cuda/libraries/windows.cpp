// Convolution and pooling by cuDNN.
#include "cuda/direct.hpp"
#include "cuda/elementwise.hpp"
#include "cuda/libraries/products.hpp"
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
  const bool pools = !has_filters(call);
  // Pooling has no query that would say which GPUs take it.
  if (pools && call.output().dtype() == DType::kBFloat16) decline("it does not pool bfloat16");
  for (common::WindowAxis axis : window_axes(call)) {
    if (call.op() == "conv_transpose") std::swap(axis.input, axis.output);
    const int64_t windows = (axis.input + 2 * axis.before - axis.reach()) / axis.stride + 1;
    if (axis.before != axis.after || axis.overhang() > 0 || axis.output != windows) {
      decline("it pads both sides of an axis alike");
    }
    if (pools && axis.dilation > 1) decline("it does not dilate a pooling window");
  }
}

Offer window_offer(const Signature& call, Math math) {
  const DescView x = call.input(0);
  if (x.elements() == 0) decline("its input is empty");
  check_window(call);
  const Layout layout =
      is_channels_last(x) ? Layout::channels_last(x.rank()) : Layout::plain(x.rank());
  Offer made{.cost_ns = library_cost_ns(call, kWindowFlopsPerNs, math),
             .inputs = {Desc::dense(x, layout)},
             .outputs = {Desc::dense(call.output(), layout)}};
  for (int i = 1; i < call.input_count(); ++i)
    made.inputs.emplace_back(i == 2 ? Desc::plain(call.input(i))
                                    : Desc::dense(call.input(i), layout));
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
  const bool is_transposed = job.op == WindowOp::kConvTranspose;
  if (is_transposed) sliding.x.swap(sliding.y);
  sliding.x_strides = strides_of(sliding.x, sliding.channels_last);
  sliding.y_strides = strides_of(sliding.y, sliding.channels_last);
  sliding.filters = {sliding.y[1], narrow(is_transposed ? job.filters : job.channels)};
  if (has_filters(call.signature)) narrow(call.inputs[1].elements());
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

Dnn::Plan plan_with(PerDevice<Dnn>& handles, const Call& call, const Sliding& sliding) {
  return handles.with(call.device(), [&](Dnn& dnn) { return dnn.plan(sliding); });
}

// False if it has done nothing.
bool enqueue_plan(const Dnn::Plan& plan, const Launch& launch, const Dnn::Operands& with) {
  return plan.enqueue &&
         are_aligned({with.input, with.filters, with.output, with.bias, with.residual}) &&
         plan.enqueue(opened(launch.queue.dnn), launch.stream(), with);
}

// Each way falls back on the next: cuDNN with its epilogue, cuDNN before ours, and `direct`.
Work slide(const Call& call, PerDevice<Dnn>& handles, bool tf32) {
  const WindowJob job = window_job(call);
  const bool has_bias = call.inputs.size() > 2;
  Sliding sliding = sliding_of(call, job, tf32);
  const Dnn::Plan bare = plan_with(handles, call, sliding);
  if (!bare.enqueue) decline("cuDNN has no algorithm for it");
  const std::optional<MapOp> activation = activation_of(call.signature);
  sliding.rectifies = activation == MapOp::kRelu;
  sliding.has_epilogue = has_bias && job.op == WindowOp::kConv &&
                         sliding.dtype == DType::kFloat32 && (!activation || sliding.rectifies);
  const Dnn::Plan fused = sliding.has_epilogue ? plan_with(handles, call, sliding) : Dnn::Plan();
  const Work bias = has_bias ? spread_bias(call) : Work();
  const Work epilogue =
      plan_epilogue(call, call.inputs.size() > 3 ? std::vector{3} : std::vector<int>());
  const auto enqueue = [=](const Launch& launch) {
    const auto address = [&](int input) -> const void* {
      return input < launch.frame.input_count ? launch.input(input).data : nullptr;
    };
    void* output = launch.output().data;
    void* workspace = launch.frame.scratch;
    if (enqueue_plan(fused, launch,
                     {address(0), address(1), output, workspace, false, address(2), address(3)}))
      return;
    if (has_bias && are_aligned({address(0), address(1), output})) bias.enqueue(launch);
    if (!enqueue_plan(bare, launch, {address(0), address(1), output, workspace, has_bias}))
      enqueue_window(launch, job);
    epilogue.enqueue(launch);
  };
  return {enqueue, std::max(bare.workspace_bytes, fused.workspace_bytes)};
}

}  // namespace

void add_cudnn(Registrar& registrar, bool prefers_tf32) {
  auto& handles = registrar.keep<PerDevice<Dnn>>();
  const auto add = [&](std::string_view op, Math math) {
    const bool tf32 = math != Math::kExact;
    add_kernel(registrar, op, tf32 ? "cudnn_tf32" : "cudnn",
               {[math](const Signature& call) { return window_offer(call, math); },
                [&handles, tf32](const Call& call) { return slide(call, handles, tf32); }});
  };
  for (const char* op : {"max_pool", "avg_pool"}) add(op, Math::kExact);
  for (const char* op : {"conv", "conv_transpose", "cuda.conv"}) {
    add(op, Math::kExact);
    add(op, prefers_tf32 ? Math::kTf32 : Math::kTf32ByRule);
  }
}

}  // namespace opdock::cuda
