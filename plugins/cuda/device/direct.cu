// Products, convolution and pooling on operands as they lie, for what cuBLAS and cuDNN decline.
#include "cuda/device/elements.cuh"

namespace opdock::cuda {
namespace {

constexpr int kSide = 16;   // a block computes a square of results
constexpr int kDepth = 64;  // from this many terms at a time
constexpr int kPartTerms = 1024;
static_assert(kSide * kSide == kThreads);

// The result at (threadIdx.x / kSide, threadIdx.x % kSide) of a square. The thread's `left` gives a
// term of row threadIdx.x / kSide, and its `right` one of the column with that number.
template <class T, class Left, class Right>
__device__ __forceinline__ T multiply_square(int64_t depth, const Left& left, const Right& right) {
  __shared__ T lefts[kSide][kDepth + 1], rights[kSide][kDepth + 1];
  const int high = threadIdx.x / kSide;
  const int low = threadIdx.x % kSide;
  T sum = 0;
  for (int64_t first = 0; first < depth; first += kDepth) {
    const int count = depth - first < kDepth ? static_cast<int>(depth - first) : kDepth;
    for (int k = low; k < count; k += kSide) {
      lefts[high][k] = left(first + k);
      rights[high][k] = right(first + k);
    }
    __syncthreads();
    T part = 0;
    for (int k = 0; k < count; ++k) part += lefts[high][k] * rights[low][k];
    sum += part;
    __syncthreads();
  }
  return sum;
}

OD_SHARED_CODE int64_t squares_of(const MatmulJob& job) {
  return job.batches.items(1) * groups_of(job.rows, kSide) * groups_of(job.columns, kSide);
}

template <class T>
__global__ void __launch_bounds__(kThreads) matmul(OD_ARGUMENT(MatmulJob) job) {
  for (int64_t square = blockIdx.x; square < squares_of(job); square += gridDim.x) {
    int64_t batch = square;
    const int64_t left = peel(batch, groups_of(job.columns, kSide)) * kSide;
    const int64_t row = peel(batch, groups_of(job.rows, kSide)) * kSide + threadIdx.x / kSide;
    const int64_t fetched = left + threadIdx.x / kSide;
    const int64_t column = left + threadIdx.x % kSide;
    const Spot<3> spot = job.batches.spot(batch, 1);
    const int64_t a = job.batches.offset(spot, 1) + job.a_row.at(row);
    const int64_t b = job.batches.offset(spot, 2) + job.b_column.at(fetched);
    const T sum = multiply_square<T>(
        job.depth,
        [&](int64_t k) { return row < job.rows ? read<T>(job.a, a + job.a_depth.at(k)) : 0; },
        [&](int64_t k) {
          return fetched < job.columns ? read<T>(job.b, b + job.b_depth.at(k)) : 0;
        });
    if (row < job.rows && column < job.columns) {
      write(job.out, job.batches.offset(spot, 0) + job.out_row.at(row) + job.out_column.at(column),
            sum);
    }
  }
}

OD_SHARED_CODE int64_t area_of(const WindowJob& job) {
  return job.axes[0].output * job.axes[1].output * job.axes[2].output;
}
OD_SHARED_CODE int64_t taps_of(const WindowJob& job) {
  return job.axes[0].taps * job.axes[1].taps * job.axes[2].taps;
}
OD_SHARED_CODE int64_t squares_of(const WindowJob& job) {
  return job.groups * groups_of(job.filters, kSide) * groups_of(job.batch * area_of(job), kSide);
}

// One position of the window. A term counts through the taps, and then the channels.
class Window {
 public:
  struct Tap {
    int64_t offset = 0;
    bool in_input = true;
    bool in_padded_input = true;
  };

  __device__ __forceinline__ Window(const WindowJob& job, int64_t position) : job_(job) {
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      const int64_t index = peel(position, job.axes[i].output);
      start_[i] = job.op == WindowOp::kConvTranspose
                      ? index + job.axes[i].before
                      : index * job.axes[i].stride - job.axes[i].before;
      out_ += job.out_strides[2 + i].at(index);
    }
    out_ += job.out_strides[0].at(position);
    x_ = job.x_strides[0].at(position);
  }

  __device__ __forceinline__ Tap tap(int64_t group, int64_t term) const {
    Tap found;
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      const WindowJob::Axis& axis = job_.axes[i];
      const int64_t along = (axis.taps == 1 ? 0 : peel(term, axis.taps)) * axis.dilation;
      int64_t index = start_[i] + along;
      if (job_.op == WindowOp::kConvTranspose) {
        index = start_[i] - along;
        if (index >= 0 && peel(index, axis.stride) != 0) index = -1;
      }
      found.in_input &= index >= 0 && index < axis.input;
      found.in_padded_input &= index < axis.input + axis.after;
      if (found.in_input) found.offset += job_.x_strides[2 + i].at(index);
    }
    found.offset += x_ + job_.x_strides[1].at(group * job_.channels + term);
    return found;
  }

  template <class T>
  __device__ __forceinline__ T value(const Tap& at) const {
    return at.in_input ? read<T>(job_.x, at.offset) : 0;
  }

  template <class T>
  __device__ __forceinline__ void deliver(int64_t filter, T result) const {
    if (job_.bias.data != nullptr) result += read<T>(job_.bias, job_.bias_stride.at(filter));
    write(job_.out, out_ + job_.out_strides[1].at(filter), result);
  }

 private:
  const WindowJob& job_;
  int64_t start_[3];
  int64_t x_ = 0;
  int64_t out_ = 0;
};

template <class T>
__device__ __forceinline__ T weight_of(const WindowJob& job, int64_t filter, int64_t term) {
  int64_t offset = 0;
#pragma unroll
  for (int i = 2; i >= 0; --i) {
    if (job.axes[i].taps > 1) offset += job.weight_strides[2 + i].at(peel(term, job.axes[i].taps));
  }
  if (job.op == WindowOp::kConvTranspose) {  // its weights have the channels first
    const int64_t within = peel(filter, job.filters);
    filter = filter * job.channels + term;
    term = within;
  }
  return read<T>(job.weight,
                 offset + job.weight_strides[0].at(filter) + job.weight_strides[1].at(term));
}

// As a product of positions by filters, whose left operand is gathered on the way.
template <class T>
__global__ void __launch_bounds__(kThreads) convolve(OD_ARGUMENT(WindowJob) job) {
  const int64_t positions = job.batch * area_of(job);
  for (int64_t square = blockIdx.x; square < squares_of(job); square += gridDim.x) {
    int64_t group = square;
    const int64_t position = peel(group, groups_of(positions, kSide)) * kSide + threadIdx.x / kSide;
    const int64_t left = peel(group, groups_of(job.filters, kSide)) * kSide;
    const int64_t fetched = left + threadIdx.x / kSide;
    const int64_t filter = left + threadIdx.x % kSide;
    const Window window(job, position);
    const T sum = multiply_square<T>(
        job.channels * taps_of(job),
        [&](int64_t k) { return position < positions ? window.value<T>(window.tap(group, k)) : 0; },
        [&](int64_t k) {
          return fetched < job.filters ? weight_of<T>(job, group * job.filters + fetched, k) : 0;
        });
    if (position < positions && filter < job.filters) {
      window.deliver(group * job.filters + filter, sum);
    }
  }
}

// A thread for each result: pooling, and convolutions that are transposed or have too few filters
// to fill a square.
template <class T>
__global__ void __launch_bounds__(kThreads) slide(OD_ARGUMENT(WindowJob) job) {
  const int64_t filters = job.groups * job.filters;
  const int64_t area = area_of(job);
  for (int64_t item = first_item(); item < job.batch * filters * area; item += item_step()) {
    int64_t rest = item;
    const int64_t within = job.channels_last ? 0 : peel(rest, area);
    const int64_t filter = peel(rest, filters);
    const Window window(job, job.channels_last ? rest : rest * area + within);
    int64_t group = filter;
    peel(group, job.filters);
    T result = job.op == WindowOp::kMaxPool ? -INFINITY : 0;
    T done = 0;  // a long sum is taken in parts, so that its error does not grow
    int64_t counted = 0;
    for (int64_t term = 0; term < job.channels * taps_of(job); ++term) {
      if (job.op != WindowOp::kMaxPool && term % kPartTerms == 0) {
        done += result;
        result = 0;
      }
      const Window::Tap tap = window.tap(group, term);
      const T value = window.value<T>(tap);
      if (job.op == WindowOp::kConv || job.op == WindowOp::kConvTranspose) {
        if (job.op == WindowOp::kConv || tap.in_input)
          result += value * weight_of<T>(job, filter, term);
      } else if (job.op != WindowOp::kMaxPool) {
        result += value;
        counted += job.op == WindowOp::kAvgPool ? tap.in_input : tap.in_padded_input;
      } else if (tap.in_input && (value > result || value != value)) {
        result = value;
      }
    }
    if (job.op != WindowOp::kMaxPool) result += done;
    const bool averages = job.op == WindowOp::kAvgPool || job.op == WindowOp::kAvgPoolWithPadding;
    window.deliver(filter, averages ? result / static_cast<T>(counted) : result);
  }
}

}  // namespace

void launch(Stream stream, const MatmulJob& job) {
  // The low bits of a product of integers do not depend on their signs.
  start(job.out.is_single()           ? matmul<float>
        : job.out.dtype == OD_FLOAT64 ? matmul<double>
                                      : matmul<uint64_t>,
        grid_of(squares_of(job)), stream, job);
}

void launch(Stream stream, const WindowJob& job) {
  const bool is_single = job.out.is_single();
  if (job.op == WindowOp::kConv && job.filters >= kSide / 4) {
    start(is_single ? convolve<float> : convolve<double>, grid_of(squares_of(job)), stream, job);
  } else {
    const int64_t results = job.batch * job.groups * job.filters * area_of(job);
    start(is_single ? slide<float> : slide<double>, grid_for_items(results), stream, job);
  }
}

}  // namespace opdock::cuda
