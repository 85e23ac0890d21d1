// Typed makers for the blocks of the nn plugin; docs/blocks.md lists them. A size that is left out
// is inferred at the first call.
//
//   Block net = nn::sequential({nn::conv2d(16, 3, {.padding = 1}), nn::relu(), nn::flatten(),
//                               nn::dense(10)});
#pragma once

#include "opdock/cpp/block.hpp"

namespace opdock::nn {

// One integer for all axes, or one for each. Also "same" or "valid", as a convolution's padding.
struct Sizes : Value {
  Sizes() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral Integer>
  Sizes(Integer size) : Value(size) {}
  Sizes(std::initializer_list<int64_t> sizes) : Value(Shape(sizes)) {}
  Sizes(const Shape& sizes) : Value(sizes) {}
  Sizes(const char* name) : Value(name) {}
  // NOLINTEND(google-explicit-constructor)
};

// Below, an initializer is a number, a name such as "xavier_uniform", or one of these.
inline Value uniform(double low, double high) { return Value::tuple({"uniform", low, high}); }
inline Value normal(double mean, double deviation) {
  return Value::tuple({"normal", mean, deviation});
}

using Size = std::optional<int64_t>;

struct DenseOptions {
  Size in_features{};
  bool bias = true;
  Value weight_init{};
  Value bias_init{};
  DType dtype = DType::kFloat32;
};

struct EmbeddingOptions {
  std::optional<int64_t> padding_idx{};
  Value weight_init{};
  DType dtype = DType::kFloat32;
};

struct ConvOptions {
  Size in_channels{};
  Sizes stride = 1;
  Sizes padding = 0;
  Value padding_mode{};    // not for a transposed one
  Sizes output_padding{};  // only for a transposed one
  Sizes dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  Value weight_init{};
  Value bias_init{};
  DType dtype = DType::kFloat32;
};

struct MaxPoolOptions {
  Sizes stride{};
  Sizes padding = 0;
  Sizes dilation = 1;
  bool ceil_mode = false;
};

struct AvgPoolOptions {
  Sizes stride{};
  Sizes padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

struct BatchNormOptions {
  Size num_features{};
  double eps = 1e-5;
  Value momentum = 0.1;  // nullptr for the plain average of all batches
  bool affine = true;
  bool track_running_stats = true;
  Value weight_init{};
  Value bias_init{};
  DType dtype = DType::kFloat32;
};

struct LayerNormOptions {
  Sizes normalized_shape{};
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
  Value weight_init{};
  Value bias_init{};
  DType dtype = DType::kFloat32;
};

struct GroupNormOptions {
  Size num_channels{};
  double eps = 1e-5;
  bool affine = true;
  Value weight_init{};
  Value bias_init{};
  DType dtype = DType::kFloat32;
};

struct InstanceNormOptions {
  Size num_features{};
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
  Value weight_init{};
  Value bias_init{};
  DType dtype = DType::kFloat32;
};

struct RmsNormOptions {
  Sizes normalized_shape{};
  Value eps{};
  bool elementwise_affine = true;
  Value weight_init{};
  DType dtype = DType::kFloat32;
};

struct RecurrentOptions {
  Size input_size{};
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
  DType dtype = DType::kFloat32;
};

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  bool add_bias_kv = false;
  bool add_zero_attn = false;
  Size kdim{};
  Size vdim{};
  bool batch_first = false;
  DType dtype = DType::kFloat32;
};

// With one of the first two.
struct UpsampleOptions {
  Sizes size{};
  Value scale_factor{};  // a number, or a list of them
  std::string mode = "nearest";
  bool align_corners = false;
  bool recompute_scale_factor = false;
};

namespace detail {

inline Value value_of(const Value& value) { return value; }
inline Value value_of(DType dtype) { return name_of(dtype); }
template <std::same_as<Size> Optional>
Value value_of(const Optional& size) {
  return size ? Value(*size) : Value();
}

// A field of `options`, under its own name.
#define OPDOCK_OPTION(field) named(#field, detail::value_of(options.field))
#define OPDOCK_PARAMETER_OPTIONS \
  OPDOCK_OPTION(weight_init), OPDOCK_OPTION(bias_init), OPDOCK_OPTION(dtype)

inline Block conv(const char* type, int64_t out_channels, const Sizes& kernel_size,
                  const ConvOptions& options) {
  std::vector<Value> all{named("out_channels", out_channels),
                         named("kernel_size", kernel_size),
                         OPDOCK_OPTION(in_channels),
                         OPDOCK_OPTION(stride),
                         OPDOCK_OPTION(padding),
                         OPDOCK_OPTION(padding_mode),
                         OPDOCK_OPTION(output_padding),
                         OPDOCK_OPTION(dilation),
                         OPDOCK_OPTION(groups),
                         OPDOCK_OPTION(bias),
                         OPDOCK_PARAMETER_OPTIONS};
  std::erase_if(all, [](const Value& option) { return option.is_none(); });
  return Block::make(type, all);
}

inline Block recurrent(const char* type, int64_t hidden_size, const RecurrentOptions& options) {
  return Block::make(type,
                     {named("hidden_size", hidden_size), OPDOCK_OPTION(input_size),
                      OPDOCK_OPTION(num_layers), OPDOCK_OPTION(bias), OPDOCK_OPTION(batch_first),
                      OPDOCK_OPTION(dropout), OPDOCK_OPTION(bidirectional), OPDOCK_OPTION(dtype)});
}

}  // namespace detail

inline Block dense(int64_t out_features, const DenseOptions& options = {}) {
  return Block::make("nn.Dense", {named("out_features", out_features), OPDOCK_OPTION(in_features),
                                  OPDOCK_OPTION(bias), OPDOCK_PARAMETER_OPTIONS});
}

inline Block embedding(int64_t rows, int64_t width, const EmbeddingOptions& options = {}) {
  return Block::make("nn.Embedding", {named("num_embeddings", rows), named("embedding_dim", width),
                                      OPDOCK_OPTION(padding_idx), OPDOCK_OPTION(weight_init),
                                      OPDOCK_OPTION(dtype)});
}

#define OPDOCK_CONV(function, type)                                     \
  inline Block function(int64_t out_channels, const Sizes& kernel_size, \
                        const ConvOptions& options = {}) {              \
    return detail::conv(type, out_channels, kernel_size, options);      \
  }

OPDOCK_CONV(conv1d, "nn.Conv1d")
OPDOCK_CONV(conv2d, "nn.Conv2d")
OPDOCK_CONV(conv3d, "nn.Conv3d")
OPDOCK_CONV(conv_transpose1d, "nn.ConvTranspose1d")
OPDOCK_CONV(conv_transpose2d, "nn.ConvTranspose2d")
OPDOCK_CONV(conv_transpose3d, "nn.ConvTranspose3d")

inline Block max_pool(const Sizes& kernel_size, const MaxPoolOptions& options = {}) {
  return Block::make("nn.MaxPool",
                     {named("kernel_size", kernel_size), OPDOCK_OPTION(stride),
                      OPDOCK_OPTION(padding), OPDOCK_OPTION(dilation), OPDOCK_OPTION(ceil_mode)});
}

inline Block avg_pool(const Sizes& kernel_size, const AvgPoolOptions& options = {}) {
  return Block::make("nn.AvgPool", {named("kernel_size", kernel_size), OPDOCK_OPTION(stride),
                                    OPDOCK_OPTION(padding), OPDOCK_OPTION(ceil_mode),
                                    OPDOCK_OPTION(count_include_pad)});
}

inline Block batch_norm(const BatchNormOptions& options = {}) {
  return Block::make(
      "nn.BatchNorm",
      {OPDOCK_OPTION(num_features), OPDOCK_OPTION(eps), OPDOCK_OPTION(momentum),
       OPDOCK_OPTION(affine), OPDOCK_OPTION(track_running_stats), OPDOCK_PARAMETER_OPTIONS});
}

inline Block layer_norm(const LayerNormOptions& options = {}) {
  return Block::make("nn.LayerNorm", {OPDOCK_OPTION(normalized_shape), OPDOCK_OPTION(eps),
                                      OPDOCK_OPTION(elementwise_affine), OPDOCK_OPTION(bias),
                                      OPDOCK_PARAMETER_OPTIONS});
}

inline Block group_norm(int64_t groups, const GroupNormOptions& options = {}) {
  return Block::make("nn.GroupNorm",
                     {named("num_groups", groups), OPDOCK_OPTION(num_channels), OPDOCK_OPTION(eps),
                      OPDOCK_OPTION(affine), OPDOCK_PARAMETER_OPTIONS});
}

inline Block instance_norm(const InstanceNormOptions& options = {}) {
  return Block::make(
      "nn.InstanceNorm",
      {OPDOCK_OPTION(num_features), OPDOCK_OPTION(eps), OPDOCK_OPTION(momentum),
       OPDOCK_OPTION(affine), OPDOCK_OPTION(track_running_stats), OPDOCK_PARAMETER_OPTIONS});
}

inline Block rms_norm(const RmsNormOptions& options = {}) {
  return Block::make("nn.RMSNorm", {OPDOCK_OPTION(normalized_shape), OPDOCK_OPTION(eps),
                                    OPDOCK_OPTION(elementwise_affine), OPDOCK_OPTION(weight_init),
                                    OPDOCK_OPTION(dtype)});
}

// These take (input, hx), and give (output, state). An LSTM's state is a tuple of h and c.
inline Block lstm(int64_t hidden_size, const RecurrentOptions& options = {}) {
  return detail::recurrent("nn.LSTM", hidden_size, options);
}
inline Block gru(int64_t hidden_size, const RecurrentOptions& options = {}) {
  return detail::recurrent("nn.GRU", hidden_size, options);
}

// It takes (query, key, value), and PyTorch's other arguments by name. It gives (output, weights).
inline Block multihead_attention(int64_t embed_dim, int64_t num_heads,
                                 const MultiheadAttentionOptions& options = {}) {
  return Block::make(
      "nn.MultiheadAttention",
      {named("embed_dim", embed_dim), named("num_heads", num_heads), OPDOCK_OPTION(dropout),
       OPDOCK_OPTION(bias), OPDOCK_OPTION(add_bias_kv), OPDOCK_OPTION(add_zero_attn),
       OPDOCK_OPTION(kdim), OPDOCK_OPTION(vdim), OPDOCK_OPTION(batch_first), OPDOCK_OPTION(dtype)});
}

inline Block upsample(const UpsampleOptions& options) {
  return Block::make("nn.Upsample",
                     {OPDOCK_OPTION(size), OPDOCK_OPTION(scale_factor), OPDOCK_OPTION(mode),
                      OPDOCK_OPTION(align_corners), OPDOCK_OPTION(recompute_scale_factor)});
}

#undef OPDOCK_CONV
#undef OPDOCK_PARAMETER_OPTIONS
#undef OPDOCK_OPTION

inline Block global_max_pool() { return Block::make("nn.GlobalMaxPool"); }
inline Block global_avg_pool() { return Block::make("nn.GlobalAvgPool"); }
inline Block dropout(double p = 0.5) { return Block::make("nn.Dropout", {named("p", p)}); }

inline Block relu() { return Block::make("nn.ReLU"); }
inline Block relu6() { return Block::make("nn.ReLU6"); }
inline Block sigmoid() { return Block::make("nn.Sigmoid"); }
inline Block tanh() { return Block::make("nn.Tanh"); }
inline Block silu() { return Block::make("nn.SiLU"); }
inline Block hardsigmoid() { return Block::make("nn.Hardsigmoid"); }
inline Block hardswish() { return Block::make("nn.Hardswish"); }
inline Block softplus() { return Block::make("nn.Softplus"); }
inline Block mish() { return Block::make("nn.Mish"); }
inline Block elu(double alpha = 1) { return Block::make("nn.ELU", {named("alpha", alpha)}); }
inline Block gelu(const char* approximate = "none") {
  return Block::make("nn.GELU", {named("approximate", approximate)});
}
inline Block leaky_relu(double negative_slope = 0.01) {
  return Block::make("nn.LeakyReLU", {named("negative_slope", negative_slope)});
}
inline Block prelu(int64_t num_parameters = 1, double init = 0.25, DType dtype = DType::kFloat32) {
  return Block::make("nn.PReLU", {named("num_parameters", num_parameters), named("init", init),
                                  named("dtype", name_of(dtype))});
}
inline Block softmax(int64_t dim = -1) { return Block::make("nn.Softmax", {named("dim", dim)}); }
inline Block log_softmax(int64_t dim = -1) {
  return Block::make("nn.LogSoftmax", {named("dim", dim)});
}

inline Block identity() { return Block::make("nn.Identity"); }
inline Block flatten(int64_t start_dim = 1, int64_t end_dim = -1) {
  return Block::make("nn.Flatten", {named("start_dim", start_dim), named("end_dim", end_dim)});
}

inline Block sequential(const std::vector<Block>& steps) {
  Block block = Block::make("nn.Sequential");
  for (size_t i = 0; i < steps.size(); ++i) block.set_child(std::to_string(i), steps[i]);
  return block;
}

}  // namespace opdock::nn
