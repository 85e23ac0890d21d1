// MultiheadAttention, with PyTorch's parameters and arguments.
#include <cmath>

#include "nn/layer.hpp"
#include "opdock/cpp/layers.hpp"
#include "opdock/cpp/linear.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/numeric.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::nn {
namespace {

constexpr std::array kSeparateWeights{"q_proj_weight", "k_proj_weight", "v_proj_weight"};

// PyTorch's masks of bool say what is hidden, and others are added to the scores.
Tensor as_addend(const Tensor& mask, const Tensor& like) {
  if (mask.dtype() == DType::kBool) return where(mask, scalar(-HUGE_VAL, like), scalar(0, like));
  if (!is_float(mask.dtype()))
    fail(OD_WRONG_TYPE, "a mask is ", name_of(mask.dtype()), ", but must be bool or a float");
  return cast(mask, like.dtype());
}

void require_mask_shape(const char* name, const Tensor& mask, const Sizes& shape) {
  if (mask.sizes() != shape)
    fail(OD_INVALID_ARGUMENT, name, " has shape ", mask.shape(), ", but must have ",
         examples_of(shape));
}

class MultiheadAttention {
 public:
  explicit MultiheadAttention(const Options& options)
      : width_(options.size("embed_dim")),
        heads_(options.size("num_heads")),
        features_{width_, options.size("kdim", width_), options.size("vdim", width_)},
        has_bias_(options.flag("bias", true)),
        adds_learned_step_(options.flag("add_bias_kv", false)),
        adds_zero_step_(options.flag("add_zero_attn", false)),
        is_batch_first_(options.flag("batch_first", false)),
        dropout_(options.real("dropout", 0, 0, 1)) {
    if (width_ % heads_ != 0) options.refuse("num_heads", "a divisor of embed_dim");
  }

  static Block make(const Options& options) {
    const MultiheadAttention layer(options);
    Block block = Block::define(options.type(), layer);
    const int64_t width = layer.width_;
    const auto add = [&](const char* name, const Shape& shape, const Initializer& initializer) {
      Parameter(name, shape, options.dtype(), initializer).add_to(block);
    };
    const Initializer xavier{Initializer::Kind::kUniform, -std::sqrt(3.0), std::sqrt(3.0),
                             Initializer::Fan::kMean};
    if (layer.has_one_weight()) add("in_proj_weight", {checked_product(3, width), width}, xavier);
    for (size_t i = 0; i < 3 && !layer.has_one_weight(); ++i)
      add(kSeparateWeights[i], {width, layer.features_[i]}, xavier);
    if (layer.has_bias_) add("in_proj_bias", {3 * width}, Initializer::constant(0));
    for (const char* name : {"bias_k", "bias_v"}) {
      if (layer.adds_learned_step_)
        add(name, {1, 1, width}, {Initializer::Kind::kNormal, 0, 1, Initializer::Fan::kMean});
    }
    block.set_child(
        "out_proj",
        Block::make("nn.Dense", {named("out_features", width), named("in_features", width),
                                 named("bias", layer.has_bias_),
                                 named("bias_init", layer.has_bias_ ? Value(0) : Value()),
                                 named("dtype", name_of(options.dtype()))}));
    return block;
  }

  Value operator()(const Block& self, const Value& arguments) const {
    const std::vector<Value> given =
        bound_arguments(arguments,
                        {"query", "key", "value", "key_padding_mask", "need_weights", "attn_mask",
                         "average_attn_weights", "is_causal"},
                        3);
    const auto flag = [&](size_t index, bool usual) {
      return given[index].is_none() ? usual : given[index].flag();
    };
    const bool has_batch = given[0].tensor().rank() == 3;
    const Tensor q = heads_of(self, 0, given[0].tensor(), has_batch);
    const Tensor k = heads_of(self, 1, given[1].tensor(), has_batch);
    const Tensor v = heads_of(self, 2, given[2].tensor(), has_batch);
    const bool needs_weights = flag(4, true);
    const bool spells_out = needs_weights || (dropout_ > 0 && ContextScope::current().training());
    // As in PyTorch, is_causal beside a mask is only a hint at what that is.
    const bool is_causal = flag(7, false) && given[5].is_none();
    const bool leaves_causal =
        is_causal && !spells_out && added_steps() == 0 && q.size(2) == k.size(2);
    const Tensor mask = mask_of(given[3], given[5], is_causal && !leaves_causal, q,
                                k.size(2) - added_steps(), has_batch);

    Tensor y;
    Value weights;
    if (spells_out) {
      Tensor scores =
          matmul(q / std::sqrt(static_cast<double>(q.extent(3))), transpose(k, {0, 1, 3, 2}));
      const Tensor each = dropped_out(softmax(mask ? scores + mask : scores), dropout_);
      y = matmul(each, v);
      if (needs_weights) {
        const Tensor shown = flag(6, true) ? mean(each, 1) : each;
        weights = has_batch ? shown : squeeze(shown, 0);
      }
    } else {
      y = attention(q, k, v, mask, {.causal = leaves_causal});
    }
    y = transpose(y, has_batch && !is_batch_first_ ? Shape{2, 0, 1, 3} : Shape{0, 2, 1, 3});
    y = reshape(y, has_batch ? Sizes{y.size(0), y.size(1), width_} : Sizes{y.size(1), width_});
    return Value::tuple({self.child("out_proj")(y), weights});
  }

 private:
  bool has_one_weight() const { return features_[1] == width_ && features_[2] == width_; }
  int64_t added_steps() const { return (adds_learned_step_ ? 1 : 0) + (adds_zero_step_ ? 1 : 0); }

  // Projects the query, the key or the value to (batch, heads, steps, size).
  Tensor heads_of(const Block& self, int64_t role, const Tensor& x, bool has_batch) const {
    if (x.rank() != (has_batch ? 3 : 2) || x.extent(-1) != features_[role]) {
      fail(OD_INVALID_ARGUMENT, "the ", std::array{"query", "key", "value"}[role], " has shape ",
           x.shape(), ", but must have ", has_batch ? 3 : 2, " axes, of which the last is ",
           features_[role]);
    }
    const auto own_rows = [&](const char* name) {
      return slice_axis(self.parameter(name), 0, role * width_, (role + 1) * width_);
    };
    Tensor y = matmul(x, transpose(has_one_weight() ? own_rows("in_proj_weight")
                                                    : self.parameter(kSeparateWeights[role])));
    if (has_bias_) y += own_rows("in_proj_bias");
    y = !has_batch ? expand_dims(y, 0) : is_batch_first_ ? y : transpose(y, {1, 0, 2});
    const auto add_step = [&](const Tensor& step) {
      y = concat({y, broadcast_to(step, Sizes{y.size(0), 1, width_})}, 1);
    };
    if (role > 0 && adds_learned_step_) add_step(self.parameter(role == 1 ? "bias_k" : "bias_v"));
    if (role > 0 && adds_zero_step_) add_step(scalar(0, y));
    return transpose(reshape(y, Sizes{y.size(0), y.size(1), heads_, width_ / heads_}),
                     {0, 2, 1, 3});
  }

  // What is added to the scores, or null.
  Tensor mask_of(const Value& padding, const Value& pairs, bool is_causal, const Tensor& q,
                 const Size& keys, bool has_batch) const {
    const Size batch = q.size(0);
    const Size queries = q.size(2);
    Tensor mask;
    if (is_causal) {
      const Tensor later = arange(keys) > expand_dims(arange(queries), 1);
      mask = as_addend(q.is_on_host() ? later : later.to_device(q.device()), q);
    } else if (!pairs.is_none()) {
      mask = as_addend(pairs.tensor(), q);
      require_mask_shape(
          "attn_mask", mask,
          mask.rank() == 3 ? Sizes{batch * heads_, queries, keys} : Sizes{queries, keys});
      if (mask.rank() == 3) mask = reshape(mask, Sizes{batch, heads_, queries, keys});
    }
    if (!padding.is_none()) {
      require_mask_shape("key_padding_mask", padding.tensor(),
                         has_batch ? Sizes{batch, keys} : Sizes{keys});
      const Tensor own = reshape(as_addend(padding.tensor(), q), Sizes{batch, 1, 1, keys});
      mask = mask ? mask + own : own;
    }
    if (!mask || added_steps() == 0) return mask;
    Shape after(mask.rank());
    after.back() = added_steps();
    return pad(mask, Shape(mask.rank()), after);
  }

  int64_t width_;
  int64_t heads_;
  std::array<int64_t, 3> features_;  // of the query, the key and the value
  bool has_bias_;
  bool adds_learned_step_;
  bool adds_zero_step_;
  bool is_batch_first_;
  double dropout_;
};

}  // namespace

void add_attention(Registrar& registrar) {
  add_type(registrar, "MultiheadAttention",
           {"embed_dim", "num_heads", "dropout", "bias", "add_bias_kv", "add_zero_attn", "kdim",
            "vdim", "batch_first", "dtype"},
           MultiheadAttention::make);
}

}  // namespace opdock::nn
