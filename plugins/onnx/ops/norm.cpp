// Normalizations.
#include "onnx/ops/families.hpp"

namespace opdock::onnx {
namespace {

// Before opset 13, a softmax covers every axis from its own to the last.
auto softmax_axes(NodeReader& node) {
  const bool single = node.opset() >= 13;
  return [single, axis = node.integer("axis").value_or(single ? -1 : 1)](const Tensor& x) {
    return single ? Shape{axis} : axes_from(axis_in(axis, x), x);
  };
}

// A batch normalization's statistics, merged so that x takes one multiplication and one addition.
struct Affine {
  // input(i) is the node's: the scale, the bias, the mean and the variance are 1 to 4.
  template <class Input>
  Affine(const Input& input, const Coefficient& epsilon)
      : scale(input(1) / sqrt(input(4) + epsilon.beside(input(4)))),
        shift(input(2) - input(3) * scale) {}

  Tensor scale;
  Tensor shift;
};

}  // namespace

Step batch_norm_step(NodeReader& node, const char* /*op*/) {
  node.insist("spatial", 1);
  node.insist("training_mode", 0);
  node.accept("momentum", AttributeType::kFloat);  // only training uses it
  const Coefficient epsilon(node.real("epsilon").value_or(1e-5F));
  // Statistics that are parameters cannot be merged at load, because a host may set them.
  std::optional<Affine> known;
  if (node.constant(1) && node.constant(2) && node.constant(3) && node.constant(4)) {
    known.emplace([&](size_t i) { return *node.constant(i); }, epsilon);
  }
  return [epsilon, known](NodeCall& io) {
    Tensor x = io.take(0);
    const DType dtype = x.dtype();
    Shape per_channel(std::max(x.rank() - 1, 1), 1);
    per_channel[0] = x.rank() > 1 ? x.extent(1) : 1;
    for (size_t i = 1; i < io.input_count(); ++i) {
      if (io.tensor(i).rank() != 1 || io.tensor(i).extent(0) != per_channel[0]) {
        fail(OD_INVALID_ARGUMENT, "input ", i, " has shape ", io.tensor(i).shape(),
             ", but there are ", per_channel[0], " channels");
      }
    }
    const Affine affine = known ? *known : Affine([&](size_t i) { return io.tensor(i); }, epsilon);
    x *= reshape(affine.scale, per_channel);
    x += reshape(affine.shift, per_channel);
    io.give(cast(x, dtype));
  };
}

Step lrn_step(NodeReader& node, const char* /*op*/) {
  const int64_t size = node.required_integer("size");
  if (size < 1) fail(OD_BAD_FILE, "attribute \"size\" is ", size, ", but must be positive");
  return [size, neighbours = PoolOptions{{1}, {(size - 1) / 2, 0, size / 2, 0}},
          alpha = Coefficient(node.real("alpha").value_or(1e-4F)),
          exponent = Coefficient(-node.real("beta").value_or(0.75F)),
          bias = Coefficient(node.real("bias").value_or(1))](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const int64_t channels = x.extent(1);
    // With the channels as an image's rows, the mean over neighbouring channels is a pooling.
    const Shape image{x.extent(0), 1, channels, element_count(x.desc().shape().subspan(2))};
    Tensor y = reshape(avg_pool(reshape(x * x, image), {size, 1}, neighbours, true), x.shape());
    y *= alpha.beside(x);
    y += bias.beside(x);
    update(y, "pow", {exponent.beside(x)});
    y *= x;
    io.give(std::move(y));
  };
}

Step softmax_step(NodeReader& node, const char* /*op*/) {
  return [axes_of = softmax_axes(node)](NodeCall& io) {
    io.give(softmax(io.tensor(0), axes_of(io.tensor(0))));
  };
}

Step log_softmax_step(NodeReader& node, const char* /*op*/) {
  return [axes_of = softmax_axes(node)](NodeCall& io) {
    Tensor x = io.take(0);
    const Shape axes = axes_of(x);
    x -= max(x, axes, true);
    x -= log(sum(exp(x), axes, true));
    io.give(std::move(x));
  };
}

}  // namespace opdock::onnx
