// What goes before and after CUB, for argsort, scatter and nonzero.
#include <cstring>

#include "cuda/device/elements.cuh"

namespace opdock::cuda {
namespace {

constexpr uint64_t kTopBit = uint64_t{1} << 63U;

// An unsigned number that has the order of `value`.
template <class T>
__device__ uint64_t ordinal(T value) {
  if constexpr (kIsReal<T>) {
    const double wide = value == 0 ? 0.0 : value;  // the two zeros are equal
    uint64_t bits = 0;
    memcpy(&bits, &wide, sizeof bits);
    return wide < 0 ? ~bits : bits | kTopBit;
  } else {
    return std::is_signed_v<T> ? static_cast<uint64_t>(value) ^ kTopBit : value;
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) make_keys(OD_ARGUMENT(KeysJob) job) {
  for (int64_t item = first_item(); item < job.walk.items(1); item += item_step()) {
    const Spot<2> spot = job.walk.spot(item, 1);
    const int64_t position = job.walk.offset(spot, 0);
    const T value = read<T>(job.x, job.walk.offset(spot, 1));
    uint64_t key = job.order == KeysJob::Order::kDescending ? ~ordinal(value) : ordinal(value);
    if (value != value) key = ~uint64_t{0};
    if (job.order == KeysJob::Order::kAsIndices) {
      const auto index = static_cast<int64_t>(value);
      const bool is_bad = index < -job.extent || index >= job.extent;
      if (is_bad) *job.fault = {1, index};
      key = is_bad ? job.extent : index < 0 ? index + job.extent : index;
    }
    job.keys[position] = key;
    job.positions[position] = position;
  }
}

__global__ void __launch_bounds__(kThreads) number_lines(OD_ARGUMENT(LinesJob) job) {
  for (int64_t i = first_item(); i < job.count; i += item_step()) {
    int64_t line = job.positions[i];
    peel(line, job.length);
    job.keys[i] = line;
  }
}

__global__ void __launch_bounds__(kThreads) write_ranks(OD_ARGUMENT(RanksJob) job) {
  for (int64_t item = first_item(); item < job.walk.items(1); item += item_step()) {
    const Spot<2> spot = job.walk.spot(item, 1);
    int64_t position = job.positions[job.walk.offset(spot, 1)];
    element<int64_t>(job.out, job.walk.offset(spot, 0)) = peel(position, job.length);
  }
}

template <class T>
__device__ T combine(ScatterOp op, T old, T update) {
  using Wrapping = std::conditional_t<kIsReal<T>, T, uint64_t>;
  if (op == ScatterOp::kAdd)
    return static_cast<T>(static_cast<Wrapping>(old) + static_cast<Wrapping>(update));
  if (op == ScatterOp::kMultiply)
    return static_cast<T>(static_cast<Wrapping>(old) * static_cast<Wrapping>(update));
  return old != old || (op == ScatterOp::kMax ? old > update : old < update) ? old : update;
}

template <class T>
__global__ void __launch_bounds__(kThreads) scatter(OD_ARGUMENT(ScatterJob) job) {
  // A bad index has been sorted last, and then nothing is written.
  if (job.indices[job.count - 1] == static_cast<uint64_t>(job.extent)) return;
  const int64_t others = job.others.items(1);
  for (int64_t item = first_item(); item < others * job.count; item += item_step()) {
    int64_t i = item;
    const Spot<2> spot = job.others.spot(peel(i, others), 1);
    const uint64_t index = job.indices[i];
    const auto has_index = [&](int64_t at) {
      return at >= 0 && at < job.count && job.indices[at] == index;
    };
    const auto source = [&](int64_t at) {
      return job.others.offset(spot, 1) + job.picks.offset(job.picks.spot(job.positions[at], 1), 1);
    };
    const int64_t target = job.others.offset(spot, 0) + job.axis.at(static_cast<int64_t>(index));
    if (job.op != ScatterOp::kReplace) {
      for (int64_t at = has_index(i - 1) ? -1 : i; has_index(at); ++at)
        write(job.out, target,
              combine(job.op, read<T>(job.out, target), read<T>(job.updates, source(at))));
    } else if (!has_index(i + 1)) {
      const int size = job.out.size();
      memcpy(job.out.data + target * size, job.updates.data + source(i) * size, size);
    }
  }
}

__global__ void __launch_bounds__(kThreads) unravel(OD_ARGUMENT(UnravelJob) job) {
  for (int64_t i = first_item(); i < job.count; i += item_step()) {
    int64_t position = job.positions[i];
    for (int axis = job.rank - 1; axis >= 0; --axis)
      job.out[axis * job.count + i] = peel(position, job.extents[axis]);
  }
}

}  // namespace

void launch(Stream stream, const KeysJob& job) {
  with_lanes(job.x, [&](auto lanes) {
    start(make_keys<typename decltype(lanes)::Wide>, grid_for_items(job.walk.items(1)), stream,
          job);
  });
}

void launch(Stream stream, const LinesJob& job) {
  start(number_lines, grid_for_items(job.count), stream, job);
}

void launch(Stream stream, const RanksJob& job) {
  start(write_ranks, grid_for_items(job.walk.items(1)), stream, job);
}

void launch(Stream stream, const ScatterJob& job) {
  with_lanes(job.out, [&](auto lanes) {
    start(scatter<typename decltype(lanes)::Wide>, grid_for_items(job.others.items(1) * job.count),
          stream, job);
  });
}

void launch(Stream stream, const UnravelJob& job) {
  start(unravel, grid_for_items(job.count), stream, job);
}

}  // namespace opdock::cuda
