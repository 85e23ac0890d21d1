// Attention for a few queries on a long cache. Keys and values are read once, where they lie, for
// all the heads that share them. Where heads are few, threads take parts of the keys.
#include <cmath>

#include "opdock/cpp/registrar.hpp"
#include "simd/ops/attention/heads.hpp"

namespace opdock::simd {
namespace {

constexpr int64_t kMostFewQueries = 16;  // for one head of keys

double few_queries_ns(const Signature& call, const Heads& heads) {
  const int64_t rows = heads.group * heads.query_count;
  const int64_t keys = heads.key_heads * heads.all_keys.size();
  const int64_t floats = keys * (heads.size + heads.value_size);
  return common::traffic_ns(call.machine(), static_cast<double>(kFloatBytes * floats)) +
         instructions_ns(call.machine(), 1, rows * floats) +
         instructions_ns(call.machine(), cost::kSoftmax, rows * keys) +
         cycles_ns(call.machine(), cost::kSumOfLanesCycles * static_cast<double>(rows * keys));
}

class FewQueries {
 public:
  static void query(Query& query) {
    if (!Heads::accept(query)) return;
    const Heads heads(query);
    if (heads.group * heads.query_count > kMostFewQueries)
      return query.decline("there are many queries");
    if (query.input(kKeys).is_blocked() || query.input(kValues).is_blocked() ||
        heads.k.steps.column != 1 || heads.v.steps.column != 1 ||
        heads.value_size % gemm_target().panels.lanes != 0) {
      return query.decline("keys and values must be contiguous, and values whole vectors");
    }
    offer_attention(query, attention_offer(query, few_queries_ns(query, heads)));
  }

  explicit FewQueries(const Signature& call)
      : heads_(call),
        rows_(heads_.group * heads_.query_count),
        threads_(common::threads_for(call.machine(), few_queries_ns(call, heads_))),
        parts_(std::min(heads_.all_keys.size(),
                        heads_.key_heads >= 4 * threads_
                            ? 1
                            : threads_ / std::gcd(heads_.key_heads, threads_))),
        pitch_(padded_pitch(ceil_div(heads_.all_keys.size(), parts_))) {}

  int64_t scratch_bytes() const {
    return (threads_ * thread_floats() + tasks() * task_floats()) * kFloatBytes;
  }

  void run(const Frame& frame) const {
    float* sums = frame.scratch<float>() + threads_ * thread_floats();
    std::atomic<int64_t> taken = 0;
    frame.parallel_for(threads_, [&](int thread) {
      for (int64_t task = taken++; task < tasks(); task = taken++) {
        attend(frame, task / parts_, heads_.all_keys.share(task % parts_, parts_),
               frame.scratch<float>() + thread * thread_floats(), sums + task * task_floats());
      }
    });
    for (int64_t head = 0; head < heads_.key_heads; ++head) {
      for (int64_t row = 0; row < rows_; ++row)
        join(frame, head, row, sums + head * parts_ * task_floats());
    }
  }

 private:
  int64_t tasks() const { return heads_.key_heads * parts_; }
  // The scaled queries, and their scores.
  int64_t thread_floats() const { return padded_pitch(rows_ * heads_.size) + rows_ * pitch_; }
  // For each query: the sum of its weighted values, its largest score, and the total of its
  // weights.
  int64_t sum_pitch() const { return heads_.value_size + 2; }
  int64_t task_floats() const { return padded_pitch(rows_ * sum_pitch()); }

  int64_t head_of(int64_t key_head, int64_t row) const {
    return key_head * heads_.group + row / heads_.query_count;
  }

  // The keys are the rows of the product, so that the dot kernel walks along them.
  // Meanwhile later keys are fetched, and the values, all of which have long left the cache.
  void score(const float* queries, const float* keys, const float* values, int64_t count,
             float* scores) const {
    constexpr int64_t kKeysAtOnce = 8;
    constexpr int64_t kKeysAhead = 16;
    const MicroKernels<float>& dots = gemm_target().floats.dot;
    for (int64_t first = 0; first < count; first += kKeysAtOnce) {
      for (int64_t key = first; key < std::min(first + kKeysAtOnce, count); ++key) {
        const float* later = keys + std::min(key + kKeysAhead, count - 1) * heads_.k.steps.row;
        for (int64_t i = 0; i < heads_.size; i += kCacheLine / kFloatBytes)
          __builtin_prefetch(later + i);
        for (int64_t i = 0; i < heads_.value_size; i += kCacheLine / kFloatBytes)
          __builtin_prefetch(values + key * heads_.v.steps.row + i, 0, 2);
      }
      for (int64_t row = 0; row < rows_; ++row) {
        const int64_t column = row * heads_.size;
        const Tile tile{.terms = {.count = heads_.size, .b_step = 1},
                        .a_rows = {.step = heads_.k.steps.row},
                        .b_vectors = &column,
                        .y = row * pitch_,
                        .y_rows = {.step = 1},
                        .columns = 1};
        multiply_rows(dots, tile, {keys, queries, scores},
                      {first, std::min(first + kKeysAtOnce, count)});
      }
    }
  }

  void attend(const Frame& frame, int64_t key_head, Interval keys, float* queries,
              float* sums) const {
    float* scores = queries + padded_pitch(rows_ * heads_.size);
    for (int64_t row = 0; row < rows_; ++row) {
      const float* q = frame.input<float>(kQueries) +
                       heads_.q.at(head_of(key_head, row), row % heads_.query_count);
      for (int64_t i = 0; i < heads_.size; ++i)
        queries[row * heads_.size + i] = heads_.scale * q[i * heads_.q.steps.column];
    }
    const float* values = frame.input<float>(kValues) + heads_.v.at(key_head, keys.begin);
    score(queries, frame.input<float>(kKeys) + heads_.k.at(key_head, keys.begin), values,
          keys.size(), scores);
    for (int64_t row = 0; row < rows_; ++row) {
      const RowWeights weights = heads_.weigh(
          frame, head_of(key_head, row), row % heads_.query_count, keys, scores + row * pitch_);
      sums[row * sum_pitch() + heads_.value_size] = weights.largest;
      sums[row * sum_pitch() + heads_.value_size + 1] = static_cast<float>(weights.total);
    }

    // The values are a panel as they lie.
    const MicroKernels<float>& kernels = gemm_target().panels;
    const int64_t width = panel_width(kernels, heads_.value_size, rows_);
    Tile tile{.terms = {.count = keys.size(), .b_step = heads_.v.steps.row},
              .a_rows = {.step = pitch_},
              .y_rows = {.step = sum_pitch()}};
    for (; tile.b < heads_.value_size; tile.y = tile.b += tile.columns) {
      tile.columns = std::min(width, heads_.value_size - tile.b);
      if (kernels.most_rows[kernels.vectors_of(tile.columns)] == 0)
        tile.columns = int64_t{kernels.usual_vectors} * kernels.lanes;
      multiply_sum(kernels, tile, {}, {scores, values, sums}, {0, rows_});
    }
  }

  // Each part's weights were relative to its own largest score.
  void join(const Frame& frame, int64_t key_head, int64_t row, const float* sums) const {
    const int64_t size = heads_.value_size;
    const auto part_at = [&](int64_t part) {
      return sums + part * task_floats() + row * sum_pitch();
    };
    float largest = -HUGE_VALF;
    for (int64_t part = 0; part < parts_; ++part) largest = std::max(largest, part_at(part)[size]);
    const int64_t head = head_of(key_head, row);
    float* y = frame.output<float>() + heads_.y.at(head, row % heads_.query_count);
    std::fill_n(y, size, 0.0F);
    double total = 0;
    for (int64_t part = 0; part < parts_; ++part) {
      const float* own = part_at(part);
      const float share = own[size] == largest ? 1 : std::exp(own[size] - largest);
      for (int64_t i = 0; i < size; ++i) y[i] += share * own[i];
      total += share * own[size + 1];
    }
    heads_.finish(frame, head, row % heads_.query_count, total);
  }

  Heads heads_;
  int64_t rows_;  // the queries of one head of keys
  int threads_;
  int64_t parts_;
  int64_t pitch_;  // of the scores
};

}  // namespace

void add_few_queries_kernel(Registrar& registrar) {
  registrar.add_kernel<FewQueries>("attention", "cache");
}

}  // namespace opdock::simd
