// Dense and Embedding, whose weights are matrices.
#include "nn/layer.hpp"
#include "opdock/cpp/linear.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::nn {
namespace {

Block dense(const Options& options) {
  const Shape shape{options.size("out_features"), options.size("in_features", OD_UNKNOWN)};
  const Parameter weight(options, "weight", shape, Initializer::linear());
  const std::optional<Parameter> bias = bias_of(options, shape[0], shape);
  const auto forward = [=](const Block& self, const Tensor& x) {
    const int64_t features = x.extent(-1);
    const Tensor matrix = weight.of(self, features);
    if (matrix.extent(-1) != features) {
      fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(), ", but its last axis must be ",
           matrix.extent(-1), ", the layer's in_features");
    }
    // The transpose is a view, so its packing is cached with the weight.
    Tensor y = matmul(x, transpose(matrix));
    if (bias) y += bias->of(self, features);
    return y;
  };
  return layer(options, forward, {weight, bias});
}

Block embedding(const Options& options) {
  const int64_t rows = options.size("num_embeddings");
  const int64_t padding = options.integer("padding_idx", 0);
  if (padding < -rows || padding >= rows) {
    options.refuse("padding_idx", text("from ", -rows, " to ", rows - 1));
  }
  const Parameter weight(options, "weight", {rows, options.size("embedding_dim")},
                         {Initializer::Kind::kNormal, 0, 1});
  const bool has_padding = options.find("padding_idx") != nullptr;
  const int64_t row = padding < 0 ? padding + rows : padding;
  const auto forward = [=](const Block& self, const Tensor& indices) {
    Tensor vectors = gather(self.parameter("weight"), indices);
    if (!has_padding || !vectors.is_tracked()) return vectors;
    const Tensor is_padding = equal(remainder(cast(indices, DType::kInt64), rows), row);
    return where(expand_dims(is_padding, -1), vectors.detach(), vectors);
  };
  Block block = layer(options, forward, {weight});
  if (has_padding) {
    Tensor table = block.parameter("weight");
    assign(table, {{row, row + 1}}, 0);
    block.set_parameter("weight", table);
  }
  return block;
}

}  // namespace

void add_dense_layers(Registrar& registrar) {
  add_type(registrar, "Dense",
           {"out_features", "in_features", "bias", "weight_init", "bias_init", "dtype"}, dense);
  add_type(registrar, "Embedding",
           {"num_embeddings", "embedding_dim", "padding_idx", "weight_init", "dtype"}, embedding);
}

}  // namespace opdock::nn
