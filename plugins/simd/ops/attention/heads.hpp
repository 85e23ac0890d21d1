// What the kernels of attention share: where the heads lie, and what a query sees.
#pragma once

#include "opdock/cpp/kernel.hpp"
#include "simd/gemm/panels.hpp"
#include "simd/gemm/rows.hpp"
#include "simd/micro/norm.hpp"

namespace opdock::simd {

inline constexpr int kQueries = 0;
inline constexpr int kKeys = 1;
inline constexpr int kValues = 2;
inline constexpr int kMask = 3;
inline constexpr int64_t kStripQueries = 24;

inline int64_t height_of(const DescView& matrices) { return matrices.extent(matrices.rank() - 2); }
inline int64_t width_of(const DescView& matrices) { return matrices.shape().back(); }

// It takes queries, keys and values of any strides.
Offer attention_offer(const Query& query, double serial_ns);
// Makes it, in each layout of the result that may suit.
void offer_attention(Query& query, Offer offer);

void add_few_queries_kernel(Registrar& registrar);

// One matrix of an operand for each head.
struct Matrices {
  Matrices() = default;
  // The operand broadcasts to `shape`, apart from its last two axes.
  Matrices(const DescView& operand, Ints shape);

  int64_t at(int64_t head, int64_t row = 0) const { return starts(head) + row * steps.row; }

  RowStarts starts;
  Steps steps{};  // in floats
};

// A call of the standard operator. Heads count through the whole batch.
struct Heads {
  // Whether a kernel can take the call; if not, it has declined.
  static bool accept(Query& query);
  explicit Heads(const Signature& call);

  // Those that causality and the window leave a query; it may be empty.
  Interval keys_for(int64_t query) const;
  // Leaves out of `keys` the last ones that the mask hides, if it surely shows another.
  Interval unmasked(const Frame& frame, int64_t head, int64_t query, Interval keys) const;
  // Masks the scores of `keys`, and turns them into weights. The total is 0 if all are hidden.
  RowWeights weigh(const Frame& frame, int64_t head, int64_t query, Interval keys,
                   float* scores) const;
  // Divides a query's sum of weighted values by the total of the weights.
  void finish(const Frame& frame, int64_t head, int64_t query, double total) const;

  int64_t key_heads;
  int64_t group;  // so many heads of queries share each of those
  int64_t query_count;
  int64_t size;  // of a query or a key
  int64_t value_size;
  Interval all_keys;  // that any query may see
  float scale;
  Matrices q, k, v, y;

 private:
  enum class Zeroes { kBlind, kNan, kNone };

  template <class T>
  const T* mask_row(const Frame& frame, int64_t head, int64_t query) const {
    return frame.input<T>(kMask) + mask_.at(head, query);
  }
  void add_mask(const Frame& frame, int64_t head, int64_t query, Interval keys,
                float* scores) const;

  const RowKernels& row_kernels_ = row_kernels();
  RowFunction add_ = find_arithmetic("add", DType::kFloat32);
  bool is_causal_;
  int64_t window_;
  Zeroes zeroes_;
  std::optional<DType> mask_dtype_;
  Matrices mask_;
};

}  // namespace opdock::simd
