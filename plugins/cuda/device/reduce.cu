// Reductions, softmax and norms. Neighbouring threads, and a thread's lanes, always read
// neighbouring elements: of one result if its elements lie together, and otherwise of neighbouring
// results.
#include "cuda/device/tally.cuh"

namespace opdock::cuda {
namespace {

template <int kOperands>
OD_SHARED_CODE int64_t kept_items(const Reduction<kOperands>& job, int lanes) {
  return job.kept.items(job.by_columns ? lanes : 1);
}
template <int kOperands>
OD_SHARED_CODE int64_t tiles_of(const Reduction<kOperands>& job, int lanes) {
  return groups_of(kept_items(job, lanes), kThreads / job.along);
}

// One thread's share of a tile of results.
template <class T, int kLanes, int kOperands = 2>
struct Share {
  using Part = Spot<kOperands>;

  __device__ __forceinline__ Share(const Reduction<kOperands>& whole, int64_t tile) : job(whole) {
    const int across = kThreads / job.along;
    rank = job.by_columns ? threadIdx.x / across : threadIdx.x % job.along;
    item = tile * across + (job.by_columns ? threadIdx.x % across : threadIdx.x / job.along);
    if (item < kept_items(job, kLanes)) kept = job.kept.spot(item, job.by_columns ? kLanes : 1);
  }

  __device__ __forceinline__ Run run(const Array& array, int operand, const Part& part) const {
    if (job.by_columns) {
      return {array, job.kept.stride[0][operand],
              kept.row[operand] + job.reduced.offset(part, operand), kept.first, kept.count};
    }
    return {array, job.reduced.stride[0][operand],
            part.row[operand] + job.kept.offset(kept, operand), part.first, part.count};
  }

  // Calls visit(values, count, part) for each spot of x that is this thread's.
  template <class Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
    const int lanes = job.by_columns ? 1 : kLanes;
    const int64_t items = kept.count == 0 ? 0 : job.reduced.items(lanes);
    for (int64_t i = blockIdx.y * job.along + rank; i < items; i += job.splits * job.along) {
      const Part part = job.by_columns ? job.reduced.spot(i, 1) : job.reduced.spot(i, kLanes);
      const Run source = run(job.x, 0, part);
      T values[kLanes];
      source.load(values);
      visit(values, source.count, part);
    }
  }

  // Reduces term(value, lane) over the block. Each lane gets the tally of its own result.
  template <class Term>
  __device__ __forceinline__ void tally(ReduceOp op, Tally<T> (&tallies)[kLanes],
                                        const Term& term) const {
    for (Tally<T>& each : tallies) each = Tally<T>::empty(op);
    const bool locates = op == ReduceOp::kArgMax || op == ReduceOp::kArgMin;
    for_each([&](const T(&values)[kLanes], int count, const Part& part) {
      const int64_t first = locates ? job.reduced.offset(part, 1) : 0;
      const int64_t step = locates && !job.by_columns ? job.reduced.stride[0][1].outer : 0;
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
        if (i < count) tallies[i].merge(op, {term(values[i], i), 0, first + i * step});
      }
    });
    if (job.by_columns) {
#pragma unroll
      for (Tally<T>& each : tallies) each = combined(op, each, kThreads / job.along, kThreads);
      return;
    }
#pragma unroll
    for (int i = 1; i < kLanes; ++i) tallies[0].merge(op, tallies[i]);
    const Tally<T> all = combined(op, tallies[0], 1, job.along);
    for (Tally<T>& each : tallies) each = all;
  }

  const Reduction<kOperands>& job;
  int rank;  // among the threads that share its results
  int64_t item;
  Part kept{};
};

template <class T>
__device__ __noinline__ void deliver(const ReduceJob& job, int64_t offset, Tally<T> tally) {
  if (job.op == ReduceOp::kArgMax || job.op == ReduceOp::kArgMin) {
    element<int64_t>(job.out, offset) = tally.position;
  } else if (job.op == ReduceOp::kMean) {
    write(job.out, offset, tally.total() / static_cast<T>(job.reduced.items(1)));
  } else {
    write(job.out, offset, job.op == ReduceOp::kSum ? tally.total() : tally.value);
  }
}

template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads) reduce(OD_ARGUMENT(ReduceJob) job) {
  for (int64_t tile = blockIdx.x; tile < tiles_of(job, kLanes); tile += gridDim.x) {
    const Share<T, kLanes> share(job, tile);
    Tally<T> tallies[kLanes];
    share.tally(job.op, tallies, [](T value, int) { return value; });
    if (share.rank != 0) continue;
    int64_t row = share.item;
    peel(row, groups_of(job.kept.extent[0], job.by_columns ? kLanes : 1));
    const int64_t result = row * job.kept.extent[0] + share.kept.first;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (i >= share.kept.count) continue;
      if (job.splits == 1) {
        deliver(job, job.kept.offset(share.kept, 1, i), tallies[i]);
      } else {
        static_cast<Tally<T>*>(job.partials)[(result + i) * job.splits + blockIdx.y] = tallies[i];
      }
    }
  }
}

// A warp merges the parts of each result. There are few results, or they would not be split.
template <class T>
__global__ void __launch_bounds__(kThreads) finish(OD_ARGUMENT(ReduceJob) job) {
  const int64_t result = first_item() / kWarp;
  const bool exists = result < job.kept.items(1);
  Tally<T> tally = Tally<T>::empty(job.op);
  for (int i = threadIdx.x % kWarp; exists && i < job.splits; i += kWarp) {
    tally.merge(job.op, static_cast<const Tally<T>*>(job.partials)[result * job.splits + i]);
  }
  tally = combined(job.op, tally, 1, kWarp);
  if (exists && threadIdx.x % kWarp == 0) {
    deliver(job, job.kept.offset(job.kept.spot(result, 1), 1), tally);
  }
}

template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads) softmax(OD_ARGUMENT(ReduceJob) job) {
  for (int64_t tile = blockIdx.x; tile < tiles_of(job, kLanes); tile += gridDim.x) {
    const Share<T, kLanes> share(job, tile);
    Tally<T> largest[kLanes], sums[kLanes];
    share.tally(ReduceOp::kMax, largest, [](T value, int) { return value; });
    const auto weight = [&](T value, int lane) { return std::exp(value - largest[lane].value); };
    share.tally(ReduceOp::kSum, sums, weight);
    T scales[kLanes];
    for (int i = 0; i < kLanes; ++i) scales[i] = 1 / sums[i].total();
    share.for_each([&](T(&values)[kLanes], int, const Spot<2>& part) {
#pragma unroll
      for (int i = 0; i < kLanes; ++i) values[i] = weight(values[i], i) * scales[i];
      share.run(job.out, 1, part).store(values);
    });
  }
}

// Centering twice removes what rounding the mean has left, as in layer_norm's decomposition.
template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads) normalize(OD_ARGUMENT(NormJob) job) {
  const auto stored = [](const Array& array, T usual) {
    return array.data != nullptr ? read<T>(array, 0) : usual;
  };
  const T epsilon = stored(job.stored_epsilon, static_cast<T>(job.epsilon));
  const T exponent = stored(job.exponent, 2);
  const auto count = static_cast<T>(job.reduced.items(1));
  for (int64_t tile = blockIdx.x; tile < tiles_of<4>(job, kLanes); tile += gridDim.x) {
    const Share<T, kLanes, 4> share(job, tile);
    Tally<T> sums[kLanes];
    T means[kLanes] = {}, rests[kLanes] = {}, factors[kLanes];
    const auto centered = [&](T value, int lane) { return value - means[lane] - rests[lane]; };
#pragma unroll 1
    for (int pass = job.centers ? 0 : 2; pass < 3; ++pass) {
      share.tally(ReduceOp::kSum, sums, [&](T value, int lane) {
        const T term = centered(value, lane);
        return pass < 2 ? term : exponent == 2 ? term * term : std::pow(term, exponent);
      });
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
        const T mean = sums[i].total() / count;
        if (pass == 0) means[i] = mean;
        if (pass == 1) rests[i] = mean;
        factors[i] = stored(job.numerator, 1) / std::sqrt(mean + epsilon);
      }
    }
    share.for_each([&](T(&values)[kLanes], int, const Spot<4>& part) {
      T other[kLanes];
      for (int i = 0; i < kLanes; ++i) values[i] = centered(values[i], i) * factors[i];
      if (job.scale.data != nullptr) {
        share.run(job.scale, 2, part).load(other);
        for (int i = 0; i < kLanes; ++i) values[i] *= other[i];
      }
      if (job.bias.data != nullptr) {
        share.run(job.bias, 3, part).load(other);
        for (int i = 0; i < kLanes; ++i) values[i] += other[i];
      }
      share.run(job.out, 1, part).store(values);
    });
  }
}

}  // namespace

void launch(Stream stream, const NormJob& job) {
  with_lanes(job.x, [&](auto lanes) {
    using L = decltype(lanes);
    if constexpr (kIsReal<typename L::Wide>)
      start(normalize<typename L::Wide, L::kLanes>, grid_of(tiles_of<4>(job, L::kLanes)), stream,
            job);
  });
}

void launch(Stream stream, const ReduceJob& job) {
  with_lanes(job.x, [&](auto lanes) {
    using T = typename decltype(lanes)::Wide;
    constexpr int kLanes = decltype(lanes)::kLanes;
    const dim3 grid = grid_of(tiles_of(job, kLanes), job.splits);
    if constexpr (kIsReal<T>) {
      if (job.op == ReduceOp::kSoftmax) return start(softmax<T, kLanes>, grid, stream, job);
    }
    start(reduce<T, kLanes>, grid, stream, job);
    if (job.splits == 1) return;
    const auto blocks = static_cast<unsigned>(groups_of(job.kept.items(1), kThreads / kWarp));
    start(finish<T>, dim3(blocks), stream, job);
  });
}

}  // namespace opdock::cuda
