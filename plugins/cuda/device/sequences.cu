// Lists, ranges and running sums.
#include "cuda/device/tally.cuh"

namespace opdock::cuda {
namespace {

__global__ void __launch_bounds__(kThreads) list(OD_ARGUMENT(IntegersJob) job) {
  if (first_item() < job.count) job.out[first_item()] = job.values[first_item()];
}

template <class T>
__global__ void __launch_bounds__(kThreads) arange(OD_ARGUMENT(ArangeJob) job) {
  using Wide = std::conditional_t<kIsReal<T>, double, uint64_t>;
  const auto first = static_cast<Wide>(read<T>(job.start, 0));
  const auto step = static_cast<Wide>(read<T>(job.step, 0));
  for (int64_t i = first_item(); i < job.count; i += item_step())
    write(job.out, i, first + static_cast<Wide>(i) * step);
}

OD_SHARED_CODE int64_t tiles_of(const CumsumJob& job) {
  return groups_of(job.lines.items(1), kThreads / job.along);
}

// CUB's scans of floats differ from run to run, and their error grows with the length.
template <class T>
__global__ void __launch_bounds__(kThreads) cumsum(OD_ARGUMENT(CumsumJob) job) {
  __shared__ Tally<T> pieces[kThreads];
  const int rank = threadIdx.x % job.along;
  const int64_t piece = groups_of(job.length, job.along);
  for (int64_t tile = blockIdx.x; tile < tiles_of(job); tile += gridDim.x) {
    const int64_t line = tile * (kThreads / job.along) + threadIdx.x / job.along;
    const bool exists = line < job.lines.items(1);
    const Spot<2> spot = job.lines.spot(exists ? line : 0, 1);
    const int64_t begin = rank * piece;
    const int64_t end = !exists ? 0 : begin + piece < job.length ? begin + piece : job.length;
    const auto term = [&](int64_t i) {
      return Tally<T>{read<T>(job.x, job.lines.offset(spot, 1) + job.x_step.at(i)), 0, 0};
    };
    Tally<T> sum{};
    if (job.along > 1) {
      for (int64_t i = begin; i < end; ++i) sum.add(term(i));
      pieces[threadIdx.x] = sum;
      __syncthreads();
      sum = {};
      for (int earlier = rank; earlier > 0; --earlier) sum.add(pieces[threadIdx.x - earlier]);
      __syncthreads();
    }
    for (int64_t i = begin; i < end; ++i) {
      sum.add(term(i));
      write(job.out, job.lines.offset(spot, 0) + job.out_step.at(i), sum.total());
    }
  }
}

}  // namespace

void launch(Stream stream, const IntegersJob& job) {
  start(list, grid_for_items(job.count), stream, job);
}

void launch(Stream stream, const ArangeJob& job) {
  with_lanes(job.out, [&](auto lanes) {
    start(arange<typename decltype(lanes)::Wide>, grid_for_items(job.count), stream, job);
  });
}

void launch(Stream stream, const CumsumJob& job) {
  with_lanes(job.x, [&](auto lanes) {
    start(cumsum<typename decltype(lanes)::Wide>, grid_of(tiles_of(job)), stream, job);
  });
}

}  // namespace opdock::cuda
