// Convolution, its transpose, and the gradient of their weights.
#include "core/ops/sliding.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/linear.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

void check_bias(const Inference& call, int64_t filters) {
  if (call.input_count() > 2 && !std::ranges::equal(call.input(2).shape(), Shape{filters})) {
    fail(OD_INVALID_ARGUMENT, "the bias has shape ", call.input(2).shape(), ", but must have ",
         Shape{filters}, ", one value for each filter");
  }
}

[[noreturn]] void refuse_weight(const Inference& call, const std::string& why) {
  const int64_t groups = call.integer("groups");
  fail(OD_INVALID_ARGUMENT, "the weight has shape ", call.input(1).shape(),
       ", but for an input of shape ", call.input(0).shape(),
       groups == 1 ? "" : text(" in ", groups, " groups"), ' ', why);
}

void infer_conv(Inference& call) {
  const Shape shape = convolved_shape(call);
  check_bias(call, shape[1]);
  call.add_output(unify(call, Domain::kFloats), shape);
}

void infer_conv_transpose(Inference& call) {
  const DescView x = call.input(0);
  const DescView weight = call.input(1);
  const int64_t groups = call.integer("groups");
  const auto refuse = [&](const auto&... why) { refuse_weight(call, text(why...)); };
  const int spatial = spatial_rank(x);
  if (weight.rank() != x.rank()) refuse("it must have ", x.rank(), " axes");
  if (groups < 1 || x.extent(1) % groups != 0) refuse("the channels must divide into the groups");
  if (weight.extent(0) != x.extent(1)) refuse("its axis 0 must be ", x.extent(1));
  if (std::ranges::min(weight.shape().subspan(2)) < 1)
    refuse("it needs a tap on every spatial axis");
  Shape shape{x.extent(0), checked_product(weight.extent(1), groups)};
  check_bias(call, shape[1]);

  const Sliding sliding(call, weight.shape().subspan(2), call.ints("stride"));
  const Shape extra = per_axis(call, "output_padding", call.ints("output_padding"), spatial, 0);
  for (int axis = 0; axis < spatial; ++axis) {
    if (extra[axis] >= std::max(sliding.stride[axis], sliding.dilation[axis])) {
      fail(OD_INVALID_ARGUMENT, "output_padding ", extra, " must be less than the stride, ",
           sliding.stride, ", or the dilation, ", sliding.dilation);
    }
    const int64_t last_start = checked_product(x.extent(axis + 2) - 1, sliding.stride[axis]);
    const int64_t whole = checked_sum(checked_sum(last_start, sliding.reach(axis)), extra[axis]);
    shape.push_back(whole - sliding.padding[axis] - sliding.padding[axis + spatial]);
    if (x.extent(axis + 2) == 0 || shape.back() < 1) {
      fail(OD_INVALID_ARGUMENT, "operand 0, of shape ", x.shape(), ", with padding ",
           sliding.padding, " leaves nothing on axis ", axis + 2);
    }
  }
  call.add_output(unify(call, Domain::kFloats), shape);
}

Tensor with_axes_swapped(const Tensor& x, int first, int second) {
  Shape axes = first_axes(x.rank());
  std::swap(axes[first], axes[second]);
  return transpose(x, axes);
}

// Those of the convolution that reads what a transposed one writes. Without groups, it is a view.
Tensor mirrored_weight(const Tensor& weight, int64_t groups) {
  std::vector<Range> backwards(weight.rank(), {.step = -1});
  backwards[0] = backwards[1] = {};
  if (groups == 1) return slice(with_axes_swapped(weight, 0, 1), backwards);
  Shape shape = weight.shape();
  Shape split = shape;
  split[0] /= groups;
  split.insert(split.begin(), groups);
  shape[0] = groups * split[2];
  shape[1] = split[1];
  return slice(reshape(with_axes_swapped(reshape(weight, split), 1, 2), shape), backwards);
}

// A convolution over the input with zeros between its elements.
Results decompose_conv_transpose(const Signature& call, const Results& inputs) {
  const DType dtype = call.output().dtype();
  const Tensor x = cast(inputs[0], dtype);
  const int spatial = x.rank() - 2;
  const Ints stride = call.ints("stride");
  const Ints padding = call.ints("padding");
  Shape spread = x.shape();
  std::vector<Range> elements(x.rank());
  std::vector<Range> kept(x.rank());
  for (int i = 0, axis = 2; i < spatial; ++i, ++axis) {
    const int64_t margin = (inputs[1].extent(axis) - 1) * call.ints("dilation")[i];
    const int64_t end = margin + (x.extent(axis) - 1) * stride[i] + 1;
    spread[axis] = checked_sum(end, margin + call.ints("output_padding")[i]);
    elements[axis] = {margin, end, stride[i]};
    kept[axis] = {padding[i], spread[axis] - padding[i + spatial]};
  }
  Tensor canvas = broadcast_to(scalar(0, x), spread);
  assign(canvas, elements, x);
  const int64_t groups = call.integer("groups");
  return {conv(slice(canvas, kept), mirrored_weight(inputs[1], groups),
               inputs.size() > 2 ? inputs[2] : Tensor(),
               {.dilation = copy_of(call.ints("dilation")), .groups = groups})};
}

void infer_weight_gradient(Inference& call) {
  const DescView x = call.input(0);
  const DescView dy = call.input(1);
  const int64_t groups = call.integer("groups");
  const Shape window = per_axis(call, "window", call.ints("window"), spatial_rank(x), 1);
  const Sliding sliding(call, window, call.ints("stride"));
  const int64_t filters = dy.rank() > 1 ? dy.extent(1) : 1;
  require_upstream(call, 1, sliding.output_shape(x, filters, false));
  if (groups < 1 || x.extent(1) % groups != 0 || filters % groups != 0) {
    fail(OD_INVALID_ARGUMENT, "both the ", x.extent(1), " channels and the ", filters,
         " filters must divide into ", groups, " groups");
  }
  Shape shape{filters, x.extent(1) / groups};
  shape.insert(shape.end(), window.begin(), window.end());
  call.add_output(unify(call, Domain::kFloats), shape);
}

std::vector<Range> up_to(Ints shape) {
  std::vector<Range> ranges;
  for (const int64_t extent : shape) ranges.push_back({0, extent});
  return ranges;
}

// A convolution whose channels are the samples, and whose weights are the upstream gradient.
Results decompose_weight_gradient(const Signature& call, const Results& inputs) {
  const int64_t groups = call.integer("groups");
  Tensor x = inputs[0];
  if (groups > 1) {
    Shape split = x.shape();
    split[1] /= groups;
    Shape joined = split;
    joined[0] *= groups;
    split.insert(split.begin() + 1, groups);
    x = reshape(with_axes_swapped(reshape(x, split), 0, 1), joined);
  }
  const Tensor taps = conv(with_axes_swapped(x, 0, 1), with_axes_swapped(inputs[1], 0, 1), {},
                           {.stride = copy_of(call.ints("dilation")),
                            .padding = copy_of(call.ints("padding")),
                            .dilation = copy_of(call.ints("stride")),
                            .groups = groups});
  // Where the last window stops short of the edge, there is room for more taps than there are.
  return {slice(with_axes_swapped(taps, 0, 1), up_to(call.output().shape()))};
}

ConvOptions options_of(const Signature& call) {
  return {copy_of(call.ints("stride")), copy_of(call.ints("padding")),
          copy_of(call.ints("dilation")), call.integer("groups")};
}

Tensor weight_gradient(const Signature& derivation, const Tensor& x, const Tensor& dy) {
  const ConvOptions options = options_of(derivation);
  return call("conv_weight_gradient", {x, dy},
              {{"window", derivation.input(1).shape().subspan(2)},
               {"stride", options.stride},
               {"padding", options.padding},
               {"dilation", options.dilation},
               {"groups", options.groups}});
}

Tensor bias_gradient(const Tensor& dy) {
  Shape axes = first_axes(dy.rank());
  axes.erase(axes.begin() + 1);
  return sum(dy, axes);
}

Tensor input_gradient(const Derivation& call) {
  const Tensor weight = call.saved_input(1);
  ConvOptions options = options_of(call);
  const size_t spatial = options.stride.size();
  Shape margins(2 * spatial);
  Shape unread(spatial);
  for (int i = 0; i < std::ssize(unread); ++i) {
    const int64_t margin = (weight.extent(i + 2) - 1) * options.dilation[i];
    margins[i] = margin - options.padding[i];
    margins[i + spatial] = margin - options.padding[i + spatial];
    const int64_t padded =
        call.input(0).extent(i + 2) + options.padding[i] + options.padding[i + spatial];
    unread[i] = (padded - margin - 1) % options.stride[i];
  }
  if (options.groups > 1 || std::ranges::max(options.stride) > 1 || std::ranges::min(margins) < 0) {
    return conv_transpose(call.upstream(), weight, {}, options, unread);
  }
  // Backends have more and faster kernels for a convolution than for its transpose.
  options.padding = margins;
  return conv(call.upstream(), mirrored_weight(weight, 1), {}, options);
}

void derive_conv(Derivation& call) {
  if (call.input(0).elements() > 0) call.set(0, [&] { return input_gradient(call); });
  call.set(1, [&] { return weight_gradient(call, call.saved_input(0), call.upstream()); });
  call.set(2, [&] { return bias_gradient(call.upstream()); });
}

void derive_conv_transpose(Derivation& call) {
  const Tensor dy = call.upstream();
  // An output_padding of a stride or more has room for windows that no input spread.
  Shape spare(dy.rank());
  for (int axis = 2; axis < dy.rank(); ++axis) {
    spare[axis] = call.ints("output_padding")[axis - 2] / call.ints("stride")[axis - 2];
  }
  const bool is_exact = std::ranges::max(spare) == 0;
  call.set(0, [&] {
    const Tensor dx = conv(dy, call.saved_input(1), {}, options_of(call));
    return is_exact ? dx : slice(dx, up_to(call.input(0).shape()));
  });
  call.set(1, [&] {
    const Tensor x = call.saved_input(0);
    return weight_gradient(call, dy, is_exact ? x : pad(x, Shape(x.rank()), spare));
  });
  call.set(2, [&] { return bias_gradient(dy); });
}

}  // namespace

Shape convolved_shape(Inference& call) {
  const DescView x = call.input(0);
  const DescView weight = call.input(1);
  const int64_t groups = call.integer("groups");
  const auto refuse = [&](const auto&... why) { refuse_weight(call, text(why...)); };
  if (weight.rank() != spatial_rank(x) + 2) refuse("it must have ", x.rank(), " axes");
  if (groups < 1 || x.extent(1) % groups != 0 || weight.extent(0) % groups != 0) {
    refuse("both the channels and the filters must divide into the groups");
  }
  if (weight.extent(1) != x.extent(1) / groups) refuse("its axis 1 must be ", x.extent(1) / groups);
  if (std::ranges::min(weight.shape().subspan(2)) < 1)
    refuse("it needs a tap on every spatial axis");
  const Sliding sliding(call, weight.shape().subspan(2), call.ints("stride"));
  return sliding.output_shape(x, weight.extent(0), false);
}

void add_convolutions(Registrar& registrar) {
  const auto attributes = [](std::vector<AttributeDef> more) {
    more.insert(more.begin(), {{"stride", OD_INTS, Shape{1}},
                               {"padding", OD_INTS, Shape{0}},
                               {"dilation", OD_INTS, Shape{1}},
                               {"groups", OD_INT, 1}});
    return more;
  };
  const std::vector<uint64_t> saves{saves_input(1), saves_input(0), kSavesNothing};
  add_operator(registrar,
               {.name = "conv",
                .summary = "Cross-correlation over 1 to 3 spatial axes, with an optional bias",
                .min_inputs = 2,
                .max_inputs = 3,
                .attributes = attributes({}),
                .weights = 0b110,
                .infer = infer_conv,
                .gradient = derive_conv,
                .saves = saves});
  add_operator(registrar, {.name = "conv_transpose",
                           .summary = "The transpose of conv: spreads each element over a window",
                           .min_inputs = 2,
                           .max_inputs = 3,
                           .attributes = attributes({{"output_padding", OD_INTS, Shape{0}}}),
                           .weights = 0b110,
                           .infer = infer_conv_transpose,
                           .decompose = decompose_conv_transpose,
                           .gradient = derive_conv_transpose,
                           .saves = saves});
  add_operator(registrar, {.name = "conv_weight_gradient",
                           .summary = "The gradient of conv's weight, from its input and upstream",
                           .min_inputs = 2,
                           .attributes = attributes({AttributeDef::required("window", OD_INTS)}),
                           .infer = infer_weight_gradient,
                           .decompose = decompose_weight_gradient});
}

}  // namespace opdock::ops
