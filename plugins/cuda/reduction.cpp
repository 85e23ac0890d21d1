// Reductions, softmax and norms: which threads share which results. That follows from the shapes
// and layouts alone, so every run on every GPU adds in the same order.
#include <bit>

#include "cuda/kernel.hpp"

namespace opdock::cuda {
namespace {

constexpr int64_t kItemsPerThread = 4;
// Threads whose vectors fill one line of the cache.
constexpr int64_t kThreadsPerLine = 8;
// With fewer blocks, results are split among several.
constexpr int64_t kEnoughBlocks = 1024;

int threads_for(int64_t items) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(items, 1, kThreads)));
}

// The inputs from `first_factor` on are broadcast to the first, and get the later operands.
template <int kOperands>
void add_loops(const Call& call, Ints axes, size_t first_factor, Reduction<kOperands>& job) {
  const DescView x = call.inputs[0];
  const DescView out = call.output;
  Nest kept;
  Nest reduced;
  int64_t plain_stride = 1;
  for (int axis = x.rank() - 1, own = out.rank() - 1; axis >= 0; --axis) {
    Nest::Strides strides{stride_of(x, axis)};
    for (size_t i = first_factor; i < call.inputs.size(); ++i)
      strides[2 + i - first_factor] = broadcast_stride(call.inputs[i], axis, x.rank());
    if (std::ranges::count(axes, axis) == 0) {
      strides[1] = stride_of(out, own--);
      kept.add(x.extent(axis), strides);
      continue;
    }
    if (job.op == ReduceOp::kSoftmax) strides[1] = stride_of(out, axis);
    if (job.op == ReduceOp::kArgMax || job.op == ReduceOp::kArgMin) strides[1].outer = plain_stride;
    reduced.add(x.extent(axis), strides);
    plain_stride *= x.extent(axis);
    if (out.rank() == x.rank()) --own;
  }
  job.kept = kept.walk<kOperands>();
  job.reduced = reduced.walk<kOperands>();
}

template <int kOperands>
void share_out(Reduction<kOperands>& job, int lanes) {
  job.by_columns = pace_of(job.kept.stride[0][0]) < pace_of(job.reduced.stride[0][0]);
  const int64_t results = job.kept.items(job.by_columns ? lanes : 1);
  const int64_t terms = job.reduced.items(job.by_columns ? 1 : lanes);
  const int busy = threads_for(ceil_div(terms, kItemsPerThread));
  job.along = job.by_columns ? std::min(busy, kThreads / std::min(threads_for(results), kWarp))
                             : std::max(busy, threads_for(std::min(terms, kThreadsPerLine)));
  const int64_t blocks = ceil_div(results, kThreads / job.along);
  // Many results keep the GPU busy even with few threads for each, and those merge less.
  if (!job.by_columns && blocks >= kEnoughBlocks * (job.along / kWarp)) {
    job.along = std::min(job.along, kWarp);
  }
  const int64_t worthwhile = terms / (2 * kItemsPerThread * job.along);
  job.splits = job.op == ReduceOp::kSoftmax
                   ? 1
                   : std::max<int64_t>(std::min(kEnoughBlocks / blocks, worthwhile), 1);
}

Work reduce(const Call& call, ReduceOp op) {
  ReduceJob planned{};
  planned.op = op;
  planned.x.dtype = raw(call.inputs[0].dtype());
  add_loops(call, call.signature.ints("axes"), 1, planned);
  share_out(planned, planned.x.lanes());
  const auto enqueue = [planned](const Launch& launch) {
    ReduceJob job = planned;
    job.x = launch.input(0);
    job.out = launch.output();
    job.partials = launch.frame.scratch;
    cuda::launch(launch.stream(), job);
  };
  return {enqueue, planned.splits > 1 ? planned.kept.items(1) * planned.splits * kPartialBytes : 0};
}

// Of layer_norm, or of "cuda.norm", whose scalars stand between x and its scale.
Work normalize(const Call& call) {
  const Signature& signature = call.signature;
  const bool is_spelled = signature.op() != "layer_norm";
  const int scalars = is_spelled ? static_cast<int>(signature.integer("scalars")) : 0;
  const bool powers = is_spelled && signature.flag("powers");
  Shape last_axes(is_spelled ? call.output.rank() - signature.integer("first_axis") : 0);
  std::iota(last_axes.begin(), last_axes.end(), call.output.rank() - std::ssize(last_axes));
  NormJob planned{};
  planned.op = ReduceOp::kSoftmax;
  planned.x.dtype = raw(call.output.dtype());
  planned.centers = !is_spelled || signature.flag("centers");
  planned.epsilon = is_spelled ? 0 : signature.real("epsilon");
  add_loops<4>(call, is_spelled ? Ints(last_axes) : signature.ints("axes"), 1 + scalars, planned);
  share_out<4>(planned, planned.x.lanes());
  return {[planned, scalars, powers](const Launch& launch) {
    const auto if_any = [&](int input, int end) {
      return input < end ? launch.input(input) : Array();
    };
    NormJob job = planned;
    job.x = launch.input(0);
    job.out = launch.output();
    job.stored_epsilon = if_any(1, 1 + scalars);
    if (powers) job.exponent = launch.input(2);
    job.numerator = if_any(powers ? 3 : 2, 1 + scalars);
    job.scale = if_any(1 + scalars, launch.frame.input_count);
    job.bias = if_any(2 + scalars, launch.frame.input_count);
    cuda::launch(launch.stream(), job);
  }};
}

}  // namespace

void add_reductions(Registrar& registrar) {
  const auto add = [&](std::string_view name, ReduceOp op) {
    const auto plan = [op](const Call& call) { return reduce(call, op); };
    add_kernel(registrar, name, "reduce", {like_first_input, plan});
  };
  add("sum", ReduceOp::kSum);
  add("mean", ReduceOp::kMean);
  add("prod", ReduceOp::kProd);
  add("max", ReduceOp::kMax);
  add("min", ReduceOp::kMin);
  add("argmax", ReduceOp::kArgMax);
  add("argmin", ReduceOp::kArgMin);
  add("softmax", ReduceOp::kSoftmax);
  for (const char* op : {"layer_norm", "cuda.norm"})
    add_kernel(registrar, op, "reduce", {like_first_input, normalize});
}

}  // namespace opdock::cuda
