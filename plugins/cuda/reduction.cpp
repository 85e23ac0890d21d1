// Reductions and softmax: which threads share which results. That follows from the shapes and
// layouts alone, so every run on every GPU adds in the same order.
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

void add_loops(const Call& call, ReduceJob& job) {
  const DescView x = call.inputs[0];
  const DescView out = call.output;
  const Ints axes = call.signature.ints("axes");
  Nest kept;
  Nest reduced;
  int64_t plain_stride = 1;
  for (int axis = x.rank() - 1, own = out.rank() - 1; axis >= 0; --axis) {
    if (std::ranges::count(axes, axis) == 0) {
      kept.add(x.extent(axis), {stride_of(x, axis), stride_of(out, own--)});
      continue;
    }
    Stride second;
    if (job.op == ReduceOp::kSoftmax) second = stride_of(out, axis);
    if (job.op == ReduceOp::kArgMax || job.op == ReduceOp::kArgMin) second.outer = plain_stride;
    reduced.add(x.extent(axis), {stride_of(x, axis), second});
    plain_stride *= x.extent(axis);
    if (out.rank() == x.rank()) --own;
  }
  job.kept = kept.walk<2>();
  job.reduced = reduced.walk<2>();
}

void share_out(ReduceJob& job, int lanes) {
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
  add_loops(call, planned);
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
}

}  // namespace opdock::cuda
