#include "cuda/direct.hpp"

namespace opdock::cuda {
namespace {

constexpr double kFlopsPerNs = 2000;
constexpr int kSpatialAxes = 3;

WindowOp op_of(const Signature& call) {
  if (standard_op(call) == "conv") return WindowOp::kConv;
  if (call.op() == "conv_transpose") return WindowOp::kConvTranspose;
  if (call.op() == "max_pool") return WindowOp::kMaxPool;
  return call.flag("count_padding") ? WindowOp::kAvgPoolWithPadding : WindowOp::kAvgPool;
}

void fill_strides(const DescView& desc, Stride (&strides)[2 + kSpatialAxes]) {
  const int missing = 2 + kSpatialAxes - desc.rank();
  for (int axis = 0; axis < desc.rank(); ++axis) {
    strides[axis < 2 ? axis : axis + missing] = stride_of(desc, axis);
  }
}

Offer as_they_lie(const Signature& call) {
  Offer offer = like_first_input(call);
  if (call.op() == "matmul" && !offer.outputs.empty())
    offer.outputs[0] = Desc::plain(call.output());
  offer.cost_ns = cost_ns(call, flops_of(call), kFlopsPerNs);
  return offer;
}

Work matmul(const Call& call) {
  return {[planned = matmul_job(call)](const Launch& launch) {
    MatmulJob job = planned;
    job.out = launch.output();
    job.a = launch.input(0);
    job.b = launch.input(1);
    cuda::launch(launch.stream(), job);
  }};
}

Work window(const Call& call) {
  return {[job = window_job(call)](const Launch& launch) { enqueue_window(launch, job); }};
}

}  // namespace

bool has_filters(const Signature& call) { return standard_op(call).starts_with("conv"); }

std::vector<common::WindowAxis> window_axes(const Signature& call) {
  return common::window_of(
      call, call.input(0),
      has_filters(call) ? call.input(1).shape().subspan(2) : call.ints("window"));
}

double flops_of(const Signature& call) {
  const int64_t terms = standard_op(call) == "matmul" ? call.input(0).shape().back()
                        : has_filters(call) ? element_count(call.input(1).shape().subspan(1))
                                            : element_count(call.ints("window"));
  const DescView windows = call.op() == "conv_transpose" ? call.input(0) : call.output();
  return 2.0 * static_cast<double>(windows.elements()) * static_cast<double>(terms);
}

double library_cost_ns(const Signature& call, double flops_per_ns, Math math) {
  constexpr double kTf32Speedup = 4;
  constexpr double kOnlyByRuleNs = 1e12;
  if (math != Math::kExact && call.output().dtype() != DType::kFloat32)
    decline("it takes only float32");
  if (math == Math::kTf32ByRule) return kOnlyByRuleNs;
  return cost_ns(call, flops_of(call), flops_per_ns * (math == Math::kTf32 ? kTf32Speedup : 1));
}

MatmulJob matmul_job(const Call& call) {
  const DescView out = call.output;
  const DescView a = call.inputs[0];
  const DescView b = call.inputs[1];
  const int rank = out.rank();
  Nest batches;
  for (int axis = 0; axis < rank - 2; ++axis) {
    batches.add(out.extent(axis), {stride_of(out, axis), broadcast_stride(a, axis, rank),
                                   broadcast_stride(b, axis, rank)});
  }
  MatmulJob job{};
  job.batches = batches.walk<3>();
  job.rows = out.extent(rank - 2);
  job.columns = out.extent(rank - 1);
  job.depth = a.shape().back();
  job.out_row = stride_of(out, rank - 2);
  job.out_column = stride_of(out, rank - 1);
  job.a_row = stride_of(a, a.rank() - 2);
  job.a_depth = stride_of(a, a.rank() - 1);
  job.b_depth = stride_of(b, b.rank() - 2);
  job.b_column = stride_of(b, b.rank() - 1);
  return job;
}

WindowJob window_job(const Call& call) {
  const DescView out = call.output;
  const DescView x = call.inputs[0];
  if (x.rank() > 2 + kSpatialAxes) decline("it takes ", kSpatialAxes, " spatial axes at most");
  WindowJob job{};
  job.op = op_of(call.signature);
  job.batch = x.extent(0);
  job.groups = has_filters(call.signature) ? call.signature.integer("groups") : x.extent(1);
  job.channels = x.extent(1) / job.groups;
  job.filters = out.extent(1) / job.groups;
  fill_strides(out, job.out_strides);
  fill_strides(x, job.x_strides);
  if (call.inputs.size() > 1) fill_strides(call.inputs[1], job.weight_strides);
  if (call.inputs.size() > 2) job.bias_stride = stride_of(call.inputs[2], 0);
  job.channels_last = pace_of(job.out_strides[1]) < pace_of(job.out_strides[1 + kSpatialAxes]);
  int index = 2 + kSpatialAxes - x.rank();
  for (const common::WindowAxis& axis : window_axes(call.signature)) {
    job.axes[index++] = {axis.input,    axis.output, axis.taps, axis.stride,
                         axis.dilation, axis.before, axis.after};
  }
  return job;
}

void enqueue_window(const Launch& launch, WindowJob job) {
  job.out = launch.output();
  job.x = launch.input(0);
  if (launch.frame.input_count > 1) job.weight = launch.input(1);
  if (launch.frame.input_count > 2) job.bias = launch.input(2);
  cuda::launch(launch.stream(), job);
}

void add_direct(Registrar& registrar) {
  add_kernel(registrar, "matmul", "direct", {as_they_lie, matmul});
  for (const char* op : {"conv", "conv_transpose", "max_pool", "avg_pool"}) {
    add_kernel(registrar, op, "direct", {as_they_lie, window});
  }
}

}  // namespace opdock::cuda
