// ONNX Runtime's operators of attention.
#include <cmath>

#include "onnx/ops/heads.hpp"
#include "onnx/ops/quantized.hpp"

namespace opdock::onnx {
namespace {

struct Projections {
  Tensor q, k, v;
};

int64_t head_count(NodeReader& node, const char* name) {
  const int64_t heads = node.required_integer(name);
  if (heads < 1 || heads > INT32_MAX) fail(OD_BAD_FILE, "attribute \"", name, "\" is ", heads);
  return heads;
}

// A scale of 0 is the usual one.
std::optional<double> scale_of(NodeReader& node) {
  const float scale = node.real("scale").value_or(0);
  return scale != 0 ? std::optional<double>(scale) : std::nullopt;
}

Tensor part_of(const Tensor& x, int axis, int64_t index) {
  return squeeze(slice_axis(x, axis, index, index + 1), axis);
}

// What Attention, QAttention and MultiHeadAttention have in common.
class MaskedAttention {
 public:
  explicit MaskedAttention(NodeReader& node)
      : heads_(head_count(node, "num_heads")),
        scale_(scale_of(node)),
        hidden_(node.real("mask_filter_value").value_or(-10000)),
        is_causal_(node.flag("unidirectional")) {}

  Tensor split(const Tensor& x) const { return split_heads(x, heads_); }

  // The keys and values include the past. `mask` and `bias` may be null.
  Tensor operator()(const Projections& all, const Size& past, const Tensor& mask,
                    Tensor bias) const {
    if (is_causal_ && past + all.q.size(2) != all.k.size(2))
      fail(OD_UNSUPPORTED, "\"unidirectional\" needs as many new keys as queries");
    if (mask) {
      const Tensor hiding = where(seen_under(mask, all), scalar(0, all.q), scalar(hidden_, all.q));
      bias = bias ? bias + hiding : hiding;
    }
    return join_heads(
        attention(all.q, all.k, all.v, bias, {.causal = is_causal_, .scale = scale_}));
  }

  // `joined` has the queries, keys and values side by side, and a past has keys and values stacked.
  void run_joined(NodeCall& io, const Tensor& joined, Shape widths, size_t mask, size_t past,
                  const Tensor& bias) const {
    if (joined.rank() != 3) fail(OD_INVALID_ARGUMENT, "input 0 must have three axes");
    if (widths.empty()) widths.assign(3, joined.extent(2) / 3);
    const std::vector<Tensor> parts = opdock::split(joined, widths, 2);
    Projections all{split(parts[0]), split(parts[1]), split(parts[2])};
    if (io.has(past)) {
      all.k = concat({part_of(ranked(io, past, 5, 5), 0, 0), all.k}, 2);
      all.v = concat({part_of(io.tensor(past), 0, 1), all.v}, 2);
    }
    io.give((*this)(all, all.k.size(2) - all.q.size(2), if_given(io, mask), bias));
    if (io.wants(1)) io.give(stack({all.k, all.v}), 1);
  }

 private:
  // A vector has where each sample's keys end, and perhaps then where they start.
  static Tensor seen_under(const Tensor& mask, const Projections& all) {
    if (mask.rank() == 2) return expand_dims(mask > 0, {1, 2});
    if (mask.rank() == 3) return expand_dims(mask > 0, 1);
    const Size batch = all.q.size(0);
    if (mask.rank() != 1 || (mask.size(0) != batch && mask.size(0) != 2 * batch))
      fail(OD_UNSUPPORTED, "a mask of shape ", mask.shape(), " is not supported");
    const Tensor steps = counting(mask, all.k.size(2));
    Tensor is_early = steps < along(slice_between(mask, 0, 0, batch), 0, 4);
    if (mask.size(0) == batch) return is_early;
    return logical_and(is_early, steps >= along(slice_between(mask, 0, batch), 0, 4));
  }

  int64_t heads_;
  std::optional<double> scale_;
  float hidden_;
  bool is_causal_;
};

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(NodeReader& node)
      : heads_(head_count(node, "num_heads")),
        key_heads_(head_count(node, "kv_num_heads")),
        scale_(scale_of(node)),
        window_(node.integer("local_window_size").value_or(-1)),
        rotates_(node.flag("do_rotary")),
        interleaved_(node.flag("rotary_interleaved")) {
    node.insist("causal", 1);
    node.insist("qk_output", 0);
    if (node.real("softcap").value_or(0) != 0 || node.integer("smooth_softmax").value_or(0) == 1)
      fail(OD_UNSUPPORTED, "attributes \"softcap\" and \"smooth_softmax\" are not supported");
  }

  void operator()(NodeCall& io) const {
    refuse_inputs(io, kScoreBias + 1, SIZE_MAX, "a sink, a scale or a norm");
    Projections all = projections(io);
    const Size fresh = all.q.size(2);
    const Size past = io.has(kPastKeys) ? ranked(io, kPastKeys, 4, 4).size(2) : 0;
    needed(io, kTotal);
    const Size total = io.size(kTotal);
    const Sizes lasts = needed(io, kLasts).to_sizes();
    const auto is_full = [&](const Size& last) { return last + 1 == past + fresh; };
    const bool appends = total == past + fresh && std::ranges::all_of(lasts, is_full);

    // Where each sample's new steps go. Otherwise the cache has room to spare, or padding.
    const Tensor lengths =
        appends ? Tensor() : cast(along(io.tensor(kLasts), 0, 2), DType::kInt64) + 1;
    Tensor places = along(counting(all.q, fresh), 1, 2);
    if (appends) places = places + scalar_of(past, places);
    if (!appends && total != fresh) places = places + lengths - scalar_of(fresh, places);
    if (rotates_) {
      const Tensor positions = io.has(kPositions) ? io.tensor(kPositions) : places;
      const Tensor cosines = gather(needed(io, kCosines), positions);
      const Tensor sines = gather(needed(io, kCosines + 1), positions);
      for (Tensor* x : {&all.q, &all.k}) *x = rotated(*x, cosines, sines, interleaved_);
    }
    for (size_t input = kPastKeys; Tensor * x : {&all.k, &all.v}) {
      const Tensor cache = io.has(input) ? io.tensor(input) : slice_axis(*x, 2, 0, 0);
      *x = appends ? concat({cache, *x}, 2) : written(lengthened(cache, 2, total), places, *x);
      io.give(*x, 1 + input++ - kPastKeys);
    }
    io.give(join_heads(
        appends ? attention(all.q, all.k, all.v, if_given(io, kScoreBias), causal_options())
                : attend_within(io, all, places, lengths)));
  }

 private:
  enum Input : size_t { kPastKeys = 3, kLasts = 5, kTotal, kCosines, kPositions = 9, kScoreBias };

  Projections projections(const NodeCall& io) const {
    if (io.has(1)) {
      return {split_heads(floats_of(io, 0), heads_), split_heads(io.tensor(1), key_heads_),
              split_heads(needed(io, 2), key_heads_)};
    }
    const std::vector<Tensor> parts = split(split_heads(floats_of(io, 0), heads_ + 2 * key_heads_),
                                            Shape{heads_, key_heads_, key_heads_}, 1);
    return {parts[0], parts[1], parts[2]};
  }

  AttentionOptions causal_options() const {
    return {true, scale_, window_ > 0 ? std::optional(window_) : std::nullopt};
  }

  static Tensor written(const Tensor& cache, const Tensor& places, const Tensor& fresh) {
    const Tensor samples = along(counting(cache, cache.size(0)), 0, 2);
    return index_update(cache, {samples, places}, move_axis(fresh, 2, 1), Shape{0, 2});
  }

  Tensor attend_within(const NodeCall& io, const Projections& all, const Tensor& places,
                       const Tensor& lengths) const {
    const Tensor steps = counting(places, all.k.size(2));
    const Tensor own = expand_dims(places, {1, 3});
    Tensor is_seen = logical_and(steps <= own, steps < expand_dims(lengths, {1, 3}));
    if (window_ > 0) is_seen = logical_and(is_seen, own - steps < window_);
    Tensor mask = is_seen;
    if (io.has(kScoreBias))
      mask = where(is_seen, lengthened(ranked(io, kScoreBias, 4, 4), 3, all.k.size(2)), -HUGE_VAL);
    // What lies beyond a sample's length may be anything.
    const Tensor is_held = expand_dims(steps < lengths, {1, 3});
    return attention(all.q, where(is_held, all.k, 0), where(is_held, all.v, 0), mask,
                     {.scale = scale_});
  }

  int64_t heads_;
  int64_t key_heads_;
  std::optional<double> scale_;
  int64_t window_;
  bool rotates_;
  bool interleaved_;
};

void refuse_shared_buffers(NodeReader& node) {
  node.insist("do_rotary", 0);
  node.insist("past_present_share_buffer", 0);
}

}  // namespace

Step projected_attention_step(NodeReader& node, const char* /*op*/) {
  refuse_shared_buffers(node);
  const Shape widths = node.integers("qkv_hidden_sizes").value_or(Shape());
  if (!widths.empty() && widths.size() != 3)
    fail(OD_BAD_FILE, "attribute \"qkv_hidden_sizes\" is ", widths,
         ", but must have three entries");
  return [attend = MaskedAttention(node), widths](NodeCall& io) {
    refuse_inputs(io, 6, 6, "the length of a shared buffer");
    const Tensor joined = matmul(floats_of(io, 0), io.tensor(1));
    attend.run_joined(io, io.has(2) ? joined + io.tensor(2) : joined, widths, 3, 4,
                      if_given(io, 5));
  };
}

Step quantized_attention_step(NodeReader& node, const char* /*op*/) {
  refuse_shared_buffers(node);
  return [attend = MaskedAttention(node)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Tensor& weight = io.tensor(1);
    const Tensor joined = scaled_matmul({x, io.tensor(3), zero_point(io, 6, x)},
                                        {weight, io.tensor(4), zero_point(io, 7, weight)});
    attend.run_joined(io, joined + io.tensor(2), {}, 5, 8, {});
  };
}

Step multi_head_attention_step(NodeReader& node, const char* /*op*/) {
  return [attend = MaskedAttention(node)](NodeCall& io) {
    refuse_inputs(io, 8, 9, "for a shared buffer");
    // Packed operands are (batch, steps, heads, which, size).
    const auto unpacked = [](const Tensor& x, int64_t which) {
      return move_axis(part_of(x, 3, which), 2, 1);
    };
    int64_t biased = 0;
    const auto projection = [&](size_t input) {
      const Tensor& x = needed(io, input);
      if (x.rank() != 3 || !io.has(3)) return attend.split(x);
      biased += x.extent(2);
      return attend.split(x + slice_axis(io.tensor(3), 0, biased - x.extent(2), biased));
    };
    const Tensor& first = floats_of(io, 0);
    const bool is_packed = first.rank() == 5 || needed(io, 1).rank() == 5;
    if (is_packed) refuse_inputs(io, 3, 3, "a bias for packed operands");
    Projections all =
        first.rank() == 5 ? Projections{unpacked(first, 0), unpacked(first, 1), unpacked(first, 2)}
        : is_packed
            ? Projections{projection(0), unpacked(io.tensor(1), 0), unpacked(io.tensor(1), 1)}
            : Projections{projection(0), projection(1), projection(2)};
    if (io.has(6)) {
      all.k = concat({io.tensor(6), all.k}, 2);
      all.v = concat({needed(io, 7), all.v}, 2);
    }
    io.give(attend(all, io.has(6) ? io.tensor(6).size(2) : 0, if_given(io, 4), if_given(io, 5)));
    io.give(all.k, 1);
    io.give(all.v, 2);
  };
}

Step group_query_attention_step(NodeReader& node, const char* /*op*/) {
  return GroupQueryAttention(node);
}

// Unlike the standard operator, it takes the positions first, and one position is the first step's.
Step positioned_rotary_step(NodeReader& node, const char* /*op*/) {
  node.insist("is_packed_batching", 0);
  if (node.real("scale").value_or(1) != 1) fail(OD_UNSUPPORTED, "attribute \"scale\" must be 1");
  return [heads = node.integer("num_heads").value_or(0), interleaved = node.flag("interleaved"),
          width = node.integer("rotary_embedding_dim").value_or(0)](NodeCall& io) {
    const bool is_joined = floats_of(io, 0).rank() == 3;
    const int64_t pairs = ranked(io, 2, 2, 2).extent(1);
    const int64_t implied = is_joined && pairs > 0 ? io.tensor(0).extent(2) / (2 * pairs) : 0;
    const Tensor x = split_heads(io.tensor(0), !is_joined ? 0 : heads > 0 ? heads : implied);
    Tensor positions = io.tensor(1);
    if (positions.rank() < 2) positions = along(counting(x, x.size(2)) + single(positions), 1, 2);
    const auto table = [&](size_t input) {
      return gather(slice(io.tensor(input), 1, {0, width > 0 ? width / 2 : pairs}), positions);
    };
    const Tensor y = rotated(x, table(2), table(3), interleaved);
    io.give(is_joined ? join_heads(y) : y);
  };
}

}  // namespace opdock::onnx
