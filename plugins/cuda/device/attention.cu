// Attention: all of it for a few queries, and for many what lies between cuBLAS's two products.
#include "cuda/device/tally.cuh"

namespace opdock::cuda {
namespace {

using Job = AttentionJob;

// One query of one head. A whole block works on it.
template <class T>
class Query {
 public:
  __device__ __forceinline__ Query(const Job& job, int64_t head, int64_t index)
      : job_(job), head_(job.heads.spot(head, 1)), index_(index) {}

  // Where row `index` of an operand starts.
  __device__ __forceinline__ int64_t row(int operand, int64_t index) const {
    return job_.heads.offset(head_, operand) + job_.matrices[operand].row.at(index);
  }

  // Hiding adds minus infinity, so that a NaN still shows.
  __device__ __forceinline__ T score(T product, int64_t key) const {
    T result = product * static_cast<T>(job_.scale);
    if (const Job::Matrix& mask = job_.matrices[Job::kMask]; mask.array.data != nullptr) {
      const T given = read<T>(mask.array, row(Job::kMask, index_) + mask.column.at(key));
      result += mask.array.dtype != OD_BOOL ? given : given != 0 ? 0 : -INFINITY;
    }
    const int64_t behind = job_.keys - job_.queries + index_ - key;
    return job_.is_causal && (behind < 0 || behind >= job_.window) ? result - INFINITY : result;
  }

  // Each of these two visits the keys that are this thread's. Every thread must call them.
  template <class Score>
  __device__ __forceinline__ void find_largest(const Score& score_of) {
    Tally<T> largest{-INFINITY, 0, 0};
    for (int64_t key = job_.first_key + threadIdx.x; key < job_.keys; key += kThreads)
      largest.merge(ReduceOp::kMax, {score_of(key), 0, 0});
    largest_ = combined(ReduceOp::kMax, largest, 1, kThreads).value;
  }
  __device__ __forceinline__ T divisor(Tally<T> own_weights) const {
    const T sum = combined(ReduceOp::kSum, own_weights, 1, kThreads).total();
    return has_weights() ? sum : 1;
  }

  __device__ bool has_weights() const { return largest_ - largest_ == 0; }
  __device__ bool is_blind() const {
    return job_.zeroes == Zeroes::kBlind && largest_ == -INFINITY;
  }
  // Before the division.
  __device__ T weight(T score) const {
    if (has_weights()) return std::exp(score - largest_);
    return job_.zeroes == Zeroes::kNan || is_blind() ? 0 : NAN;
  }

 private:
  const Job& job_;
  Spot<Job::kOperands> head_;
  int64_t index_;
  T largest_ = 0;
};

OD_SHARED_CODE int64_t tiles_of(const Job& job) {
  return job.heads.items(1) * job.queries * groups_of(job.value_size, kThreads);
}

// For the scores each thread takes a key. For the result it takes a column of the values, and
// shares the keys with the other threads that have that column.
template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads) attend(OD_ARGUMENT(AttentionJob) job) {
  __shared__ T weights[kThreads];
  const Job::Matrix& q = job.matrices[Job::kQueries];
  const Job::Matrix& k = job.matrices[Job::kKeys];
  const Job::Matrix& v = job.matrices[Job::kValues];
  int width = 1;
  while (width < kThreads && width < job.value_size) width *= 2;
  for (int64_t tile = blockIdx.x; tile < tiles_of(job); tile += gridDim.x) {
    int64_t head = tile;
    const int64_t column =
        peel(head, groups_of(job.value_size, kThreads)) * kThreads + threadIdx.x % width;
    const int64_t index = peel(head, job.queries);
    Query<T> query(job, head, index);
    const auto score_of = [&](int64_t key) {
      T sum = 0;
      for (int64_t first = 0; first < job.size; first += kLanes) {
        const int count = job.size - first < kLanes ? static_cast<int>(job.size - first) : kLanes;
        T a[kLanes], b[kLanes];
        Run{q.array, q.column, query.row(Job::kQueries, index), first, count}.load(a);
        Run{k.array, k.column, query.row(Job::kKeys, key), first, count}.load(b);
        for (int i = 0; i < kLanes; ++i) sum += i < count ? a[i] * b[i] : 0;
      }
      return query.score(sum, key);
    };
    T last_score = 0;  // a short cache has only that one for each thread
    query.find_largest([&](int64_t key) { return last_score = score_of(key); });

    Tally<T> own_weights{}, result{};
    for (int64_t first = job.first_key; first < job.keys; first += kThreads) {
      if (const int64_t key = first + threadIdx.x; key < job.keys) {
        weights[threadIdx.x] = query.weight(key + kThreads < job.keys ? score_of(key) : last_score);
        own_weights.add({weights[threadIdx.x], 0, 0});
      }
      __syncthreads();
      T part = 0;
      for (int i = threadIdx.x / width;
           column < job.value_size && i < kThreads && first + i < job.keys; i += kThreads / width) {
        part +=
            weights[i] * read<T>(v.array, query.row(Job::kValues, first + i) + v.column.at(column));
      }
      result.add({part, 0, 0});
      __syncthreads();
    }
    const T divisor = query.divisor(own_weights);
    const T sum = combined(ReduceOp::kSum, result, width, kThreads).total();
    const Job::Matrix& out = job.matrices[Job::kOut];
    if (static_cast<int>(threadIdx.x) < width && column < job.value_size)
      write(out.array, query.row(Job::kOut, index) + out.column.at(column),
            query.is_blind() ? 0 : sum / divisor);
  }
}

OD_SHARED_CODE int64_t tiles_of(const ScoresJob& job) {
  return job.whole.heads.extent[0] * job.queries;
}

template <class T>
__global__ void __launch_bounds__(kThreads) weigh(OD_ARGUMENT(ScoresJob) job) {
  const Job& whole = job.whole;
  for (int64_t tile = blockIdx.x; tile < tiles_of(job); tile += gridDim.x) {
    int64_t head = tile;
    const int64_t index = job.first_query + peel(head, job.queries);
    Query<T> query(whole, job.row * whole.heads.extent[0] + head, index);
    if (job.blanks) {
      const Job::Matrix& out = whole.matrices[Job::kOut];
      for (int64_t i = threadIdx.x; job.is_blind[tile] && i < whole.value_size; i += kThreads)
        element<T>(out.array, query.row(Job::kOut, index) + out.column.at(i)) = 0;
      continue;
    }
    const auto cell = [&](int64_t key) -> T& {
      return element<T>(job.scores, tile * (whole.keys - whole.first_key) + key - whole.first_key);
    };
    query.find_largest([&](int64_t key) { return cell(key) = query.score(cell(key), key); });
    Tally<T> own_weights{};
    for (int64_t key = whole.first_key + threadIdx.x; key < whole.keys; key += kThreads)
      own_weights.add({cell(key) = query.weight(cell(key)), 0, 0});
    const T divisor = query.divisor(own_weights);
    for (int64_t key = whole.first_key + threadIdx.x; key < whole.keys; key += kThreads)
      cell(key) /= divisor;
    if (threadIdx.x == 0) job.is_blind[tile] = query.is_blind();
  }
}

}  // namespace

void launch(Stream stream, const AttentionJob& job) {
  with_lanes(job.matrices[Job::kOut].array, [&](auto lanes) {
    using L = decltype(lanes);
    if constexpr (kIsReal<typename L::Wide>)
      start(attend<typename L::Wide, L::kLanes>, grid_of(tiles_of(job)), stream, job);
  });
}

void launch(Stream stream, const ScoresJob& job) {
  start(job.scores.dtype == OD_FLOAT32 ? weigh<float> : weigh<double>, grid_of(tiles_of(job)),
        stream, job);
}

}  // namespace opdock::cuda
