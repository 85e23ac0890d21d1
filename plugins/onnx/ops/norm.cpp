// Normalizations.
#include "onnx/ops/parts.hpp"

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

double epsilon_of(NodeReader& node) { return node.real("epsilon").value_or(1e-5F); }

// Statistics are never narrower than float32.
DType stash_type_of(NodeReader& node) {
  return dtype_for(node.integer("stash_type").value_or(1)) == DType::kFloat64 ? DType::kFloat64
                                                                              : DType::kFloat32;
}

Tensor at_least(DType dtype, const Tensor& x) {
  return size_of(x.dtype()) < size_of(dtype) ? cast(x, dtype) : x;
}

// Input `input`, which has as many values as `shape`, in that shape.
Tensor shaped(NodeCall& io, size_t input, const Shape& shape) {
  const Tensor& values = io.tensor(input);
  if (values.rank() != 1 || values.extent(0) != element_count(shape)) {
    fail(OD_INVALID_ARGUMENT, "input ", input, " has shape ", values.shape(), ", but must have ",
         element_count(shape), " values");
  }
  return reshape(values, shape);
}

// One value for each channel of `x`.
Shape channel_shape(const Tensor& x) {
  Shape shape(x.rank() - axis_in(1, x), 1);
  shape[0] = x.extent(1);
  return shape;
}

}  // namespace

Step layer_norm_step(NodeReader& node, const char* op) {
  return [op, axis = node.integer("axis").value_or(-1), epsilon = epsilon_of(node),
          stash = stash_type_of(node)](NodeCall& io) {
    const Tensor& x = floats_of(io, 0);
    const Shape axes = axes_from(axis_in(axis, x), x);
    std::vector<Tensor> operands{stash == DType::kFloat64 ? cast(x, stash) : x, io.tensor(1)};
    if (io.has(2)) operands.push_back(io.tensor(2));
    io.give(cast(call(op, operands, {{"axes", axes}, {"epsilon", epsilon}}), x.dtype()));
    if (!io.wants(1) && !io.wants(2)) return;
    const Tensor wide = at_least(stash, x);
    const Tensor average = mean(wide, axes, true);
    const Tensor centered = wide - average;
    io.give_as(stash, average, 1);
    if (io.wants(2))
      io.give_as(stash, 1 / sqrt(mean(centered * centered, axes, true) + epsilon), 2);
  };
}

Step rms_norm_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis").value_or(-1), epsilon = epsilon_of(node),
          stash = stash_type_of(node)](NodeCall& io) {
    const Tensor x = at_least(stash, floats_of(io, 0));
    const Tensor y = x / sqrt(mean(x * x, axes_from(axis_in(axis, x), x), true) + epsilon);
    io.give_as(io.dtype(1), y * io.tensor(1));
  };
}

Step instance_norm_step(NodeReader& node, const char* op) {
  return [op, epsilon = epsilon_of(node)](NodeCall& io) {
    const Tensor& x = floats_of(io, 0);
    const Shape channels = channel_shape(x);
    const Shape axes = axes_from(2, x);
    io.give(call(op, {x, shaped(io, 1, channels), shaped(io, 2, channels)},
                 {{"axes", axes}, {"epsilon", epsilon}}));
  };
}

// Before opset 21 the scale and the bias have a value for each group, not for each channel.
Step group_norm_step(NodeReader& node, const char* op) {
  const int64_t groups = node.required_integer("num_groups");
  if (groups < 1)
    fail(OD_BAD_FILE, "attribute \"num_groups\" is ", groups, ", but must be positive");
  return [op, groups, by_channel = node.opset() >= 21, epsilon = epsilon_of(node),
          stash = stash_type_of(node)](NodeCall& io) {
    const Tensor& x = floats_of(io, 0);
    Shape factors = channel_shape(x);
    if (x.extent(1) % groups != 0) {
      fail(OD_INVALID_ARGUMENT, "the ", x.extent(1), " channels do not divide into ", groups,
           " groups");
    }
    Sizes split = x.sizes();
    split[1] = x.extent(1) / groups;
    split.insert(split.begin() + 1, groups);
    factors[0] = by_channel ? split[2].value() : 1;
    factors.insert(factors.begin(), groups);
    const Tensor grouped = reshape(at_least(stash, x), split);
    const Shape axes = axes_from(2, grouped);
    Tensor y = call(op, {grouped}, {{"axes", axes}, {"epsilon", epsilon}});
    y *= shaped(io, 1, factors);
    y += shaped(io, 2, factors);
    io.give(cast(reshape(y, x.sizes()), x.dtype()));
  };
}

// A vector of zeros stays one.
Step lp_norm_step(NodeReader& node, const char* /*op*/) {
  const int64_t p = node.integer("p").value_or(2);
  if (p != 1 && p != 2) fail(OD_BAD_FILE, "attribute \"p\" is ", p, ", but must be 1 or 2");
  return [p, axis = node.integer("axis").value_or(-1)](NodeCall& io) {
    const Tensor x = widened(floats_of(io, 0));
    const Tensor length = p == 1 ? sum(abs(x), axis, true) : sqrt(sum(x * x, axis, true));
    io.give(cast(x / where(equal(length, 0), 1, length), io.tensor(0).dtype()));
  };
}

Step mean_variance_norm_step(NodeReader& node, const char* /*op*/) {
  return [axes = node.integers("axes").value_or(Shape{0, 2, 3})](NodeCall& io) {
    Tensor y = widened(floats_of(io, 0));
    y -= mean(y, axes, true);
    y /= sqrt(mean(y * y, axes, true)) + 1e-9;
    io.give(cast(y, io.tensor(0).dtype()));
  };
}

Step batch_norm_step(NodeReader& node, const char* /*op*/) {
  const bool is_spatial = node.flag("spatial", true);
  node.insist("training_mode", 0);
  node.accept("momentum", AttributeType::kFloat);  // only training uses it
  const Coefficient epsilon(epsilon_of(node));
  // Statistics that are parameters cannot be merged at load, because a host may set them.
  std::optional<Affine> known;
  const std::array given{node.constant(1), node.constant(2), node.constant(3), node.constant(4)};
  if (std::ranges::all_of(given, [](const Tensor* each) { return each && each->rank() == 1; })) {
    known.emplace([&](size_t i) { return widened(*given[i - 1]); }, epsilon);
  }
  return [epsilon, known, is_spatial](NodeCall& io) {
    Tensor x = io.take(0);
    const DType dtype = x.dtype();
    const int64_t channels = x.rank() > 1 ? x.extent(1) : 1;
    // Files that are not `spatial` have values for each element of a sample, or for each channel.
    const bool is_per_element = !is_spatial && x.rank() > 2 && io.tensor(1).rank() > 1;
    Shape shape{channels};
    for (int axis = 2; is_per_element && axis < x.rank(); ++axis) shape.push_back(x.extent(axis));
    for (size_t i = 1; i < io.input_count(); ++i) {
      if (io.tensor(i).shape() == shape) continue;
      fail(OD_INVALID_ARGUMENT, "input ", i, " has shape ", io.tensor(i).shape(), ", but ",
           is_per_element ? text("a sample has ", shape)
                          : text("there are ", channels, " channels"));
    }
    shape.resize(std::max(x.rank() - 1, 1), 1);
    const auto input = [&](size_t i) { return at_least(dtype, io.tensor(i)); };
    const Affine affine = known && known->scale.dtype() == dtype ? *known : Affine(input, epsilon);
    x *= reshape(affine.scale, shape);
    x += reshape(affine.shift, shape);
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
    const Sizes shape = x.sizes();
    const Sizes image{shape[0], 1, channels, product_of(std::span(shape).subspan(2))};
    Tensor y = reshape(avg_pool(reshape(x * x, image), {size, 1}, neighbours, true), shape);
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
    io.give(log_softmax(io.tensor(0), axes_of(io.tensor(0))));
  };
}

}  // namespace opdock::onnx
