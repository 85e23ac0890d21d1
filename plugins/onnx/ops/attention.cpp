// The operators of transformers: attention, rotary positions and the cache of keys and values.
#include <cmath>

#include "onnx/ops/heads.hpp"

namespace opdock::onnx {
namespace {

// Heads of `a` that share one of `b` become rows of one product, so `b` is not repeated.
Tensor grouped_product(const Tensor& a, const Tensor& b) {
  const int64_t heads = a.extent(1);
  const int64_t groups = b.extent(1);
  if (heads == groups) return matmul(a, b);
  if (groups == 0 || heads % groups != 0) {
    fail(OD_INVALID_ARGUMENT, heads, " heads of queries cannot share ", groups, " of keys");
  }
  const Tensor rows = reshape(a, Sizes{a.size(0), groups, heads / groups * a.size(2), a.size(3)});
  return reshape(matmul(rows, b), Sizes{a.size(0), heads, a.size(2), b.size(3)});
}

class Attention {
 public:
  explicit Attention(NodeReader& node)
      : query_heads_(node.integer("q_num_heads").value_or(0)),
        key_heads_(node.integer("kv_num_heads").value_or(0)),
        scale_(node.real("scale")),
        cap_(node.real("softcap").value_or(0)),
        is_causal_(node.flag("is_causal")),
        shown_(node.integer("qk_matmul_output_mode").value_or(0)),
        needs_float64_(dtype_for(node.integer("softmax_precision").value_or(1)) ==
                       DType::kFloat64) {
    if (shown_ < 0 || shown_ > 3) {
      fail(OD_BAD_FILE, "attribute \"qk_matmul_output_mode\" is ", shown_, ", not 0 to 3");
    }
  }

  void operator()(NodeCall& io) const {
    const DType dtype = floats_of(io, 0).dtype();
    const Tensor queries = widened(split_heads(io.tensor(0), query_heads_));
    const Tensor keys = with_past(io, 1);
    const Tensor values = with_past(io, 2);
    const bool is_standard = cap_ <= 0 && !needs_float64_ && !io.wants(3);
    const Tensor y = cast(
        is_standard ? as_one_call(io, queries, keys, values) : in_stages(io, queries, keys, values),
        dtype);
    io.give(io.tensor(0).rank() == 3 ? join_heads(y) : y);
    io.give(keys, 1);
    io.give_as(io.dtype(2), values, 2);
  }

 private:
  enum Input : size_t { kMask = 3, kPastKeys = 4, kLengths = 6 };

  Tensor as_one_call(const NodeCall& io, const Tensor& queries, const Tensor& keys,
                     const Tensor& values) const {
    // The operator's causal queries stand at the last keys.
    const Size past = io.has(kPastKeys) ? io.tensor(kPastKeys).size(2) : 0;
    const bool is_aligned =
        is_causal_ && !io.has(kLengths) && past + queries.size(2) == keys.size(2);
    const bool is_whole = io.has(kMask) && !io.has(kLengths) && is_causal_ == is_aligned &&
                          ranked(io, kMask, 1, 4).size(-1) == keys.size(2) &&
                          (io.dtype(kMask) == DType::kBool || is_float(io.dtype(kMask)));
    const Tensor mask =
        is_whole ? io.tensor(kMask) : bias_for(io, queries, keys, is_causal_ && !is_aligned);
    return attention(queries, widened(keys), widened(values), mask,
                     {.causal = is_aligned, .scale = scale_});
  }

  Tensor in_stages(NodeCall& io, const Tensor& queries, const Tensor& keys,
                   const Tensor& values) const {
    const DType dtype = io.tensor(0).dtype();
    const auto show = [&](int64_t stage, const Tensor& scores) {
      if (stage == shown_ && io.wants(3)) io.give(cast(scores, dtype), 3);
    };
    Tensor scores = grouped_product(queries, transpose(widened(keys), {0, 1, 3, 2}));
    scores *= scale_ ? *scale_ : 1 / std::sqrt(static_cast<double>(queries.extent(3)));
    show(0, scores);
    if (cap_ > 0) scores = tanh(scores / cap_) * cap_;
    show(1, scores);
    const Tensor bias = bias_for(io, queries, keys, is_causal_);
    if (shown_ == 2 && io.wants(3)) show(2, bias ? scores + bias : scores);
    // A query that may see no key gives zeros. It keeps its scores, so that no NaN arises.
    const bool may_hide_all = (io.has(kMask) || io.has(kLengths)) && count_of(bias) > 0;
    const Tensor is_blind = may_hide_all ? equal(max(bias, -1, true), -HUGE_VAL) : Tensor();
    const auto unless_blind = [&](const Tensor& x) { return is_blind ? where(is_blind, 0, x) : x; };
    if (bias) scores += unless_blind(bias);
    scores = cast(softmax(needs_float64_ ? cast(scores, DType::kFloat64) : scores), scores.dtype());
    if (shown_ == 3 && io.wants(3)) show(3, unless_blind(scores));
    return unless_blind(grouped_product(scores, widened(values)));
  }

  // The keys (input 1) or the values (2).
  Tensor with_past(const NodeCall& io, size_t input) const {
    const Tensor fresh = split_heads(io.tensor(input), key_heads_);
    const size_t past = kPastKeys + input - 1;
    return io.has(past) ? concat({io.tensor(past), fresh}, 2) : fresh;
  }

  // What is added to the scores: -inf for a key that is hidden. Null if there is nothing to add.
  static Tensor bias_for(const NodeCall& io, const Tensor& like, const Tensor& keys,
                         bool is_causal) {
    const Size queries = like.size(2);
    const Size steps = keys.size(2);
    const Tensor never = scalar(-HUGE_VAL, like);
    Tensor bias;
    const auto keep_only = [&](const Tensor& is_seen) {
      bias = where(is_seen, bias ? bias : scalar(0, like), never);
    };
    if (io.has(kMask)) {
      const Tensor& mask = ranked(io, kMask, 1, 4);
      bias = mask.dtype() == DType::kBool ? where(mask, 0, never) : cast(mask, like.dtype());
      // One column stands for all; otherwise a short mask hides the rest.
      if (bias.size(-1) != 1) bias = lengthened(bias, bias.rank() - 1, steps, never);
    }
    const Tensor lengths = io.has(kLengths) ? along(io.tensor(kLengths), 0, 4) : Tensor();
    if (is_causal) {
      // The queries follow the past keys, or are the last of the steps that a cache holds.
      Tensor latest = along(counting(like, queries), 0, 2);
      if (io.has(kPastKeys)) {
        latest += scalar_of(io.tensor(kPastKeys).size(2), like);
      } else if (lengths) {
        latest += lengths - scalar_of(queries, like);
      }
      keep_only(counting(like, steps) <= latest);
    }
    if (lengths) keep_only(counting(like, steps) < lengths);
    return bias;
  }

  int64_t query_heads_;
  int64_t key_heads_;
  std::optional<float> scale_;
  float cap_;
  bool is_causal_;
  int64_t shown_;       // the stage of the scores that output 3 gives
  bool needs_float64_;  // the softmax is never narrower than the scores
};

}  // namespace

Step attention_step(NodeReader& node, const char* /*op*/) { return Attention(node); }

Step rotary_embedding_step(NodeReader& node, const char* /*op*/) {
  return [heads = node.integer("num_heads").value_or(0), interleaved = node.flag("interleaved"),
          stated_width = node.integer("rotary_embedding_dim").value_or(0)](NodeCall& io) {
    const bool is_joined = floats_of(io, 0).rank() == 3;
    const Tensor x = split_heads(io.tensor(0), is_joined ? heads : 0);
    const int64_t width = stated_width != 0 ? stated_width : x.extent(3);
    const auto angles = [&](size_t input) {
      Tensor table = io.has(3) ? gather(io.tensor(input), io.tensor(3)) : io.tensor(input);
      if (table.rank() != 3 || 2 * table.extent(2) != width || width > x.extent(3)) {
        fail(OD_INVALID_ARGUMENT, "input ", input, " of shape ", io.tensor(input).shape(),
             " cannot turn ", width, " of a head's ", x.extent(3), " elements");
      }
      return table;
    };
    const Tensor y = rotated(x, angles(1), angles(2), interleaved);
    io.give(is_joined ? join_heads(y) : y);
  };
}

Step tensor_scatter_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis").value_or(-2),
          wraps = node.choice("mode", {"linear", "circular"}) == 1](NodeCall& io) {
    const Tensor& cache = io.tensor(0);
    const Tensor& fresh = ranked(io, 1, cache.rank(), cache.rank());
    const int time = axis_in(axis, cache);
    if (time == 0) fail(OD_INVALID_ARGUMENT, "axis 0 is the batch, so it cannot be the steps");
    Tensor places = counting(cache, fresh.size(time));
    if (io.has(2)) places = places + along(io.tensor(2), 0, 2);
    if (wraps) places = remainder(places, scalar_of(cache.size(time), cache));
    const Tensor samples = along(counting(cache, cache.size(0)), 0, 2);
    io.give(index_update(cache, {samples, places}, move_axis(fresh, time, 1), Shape{0, time}));
  };
}

}  // namespace opdock::onnx
