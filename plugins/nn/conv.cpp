// Convolutions, plain and transposed, over 1 to 3 spatial axes.
#include "nn/layer.hpp"
#include "opdock/cpp/linear.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::nn {
namespace {

// What both kinds read from their options. Each list has an entry for every spatial axis.
struct Geometry {
  Geometry(const Options& options, size_t spatial_axes)
      : axes(spatial_axes),
        filters(options.size("out_channels")),
        channels(options.size("in_channels", OD_UNKNOWN)),
        taps(per_axis(options, "kernel_size", 1, {})),
        window{.stride = per_axis(options, "stride", 1, Shape{1}),
               .dilation = per_axis(options, "dilation", 1, Shape{1}),
               .groups = options.size("groups", 1)} {
    if (filters % window.groups != 0 || (channels != OD_UNKNOWN && channels % window.groups != 0)) {
      options.refuse("groups", "a divisor of in_channels and out_channels");
    }
  }

  Shape per_axis(const Options& options, std::string_view name, int64_t least,
                 std::optional<Shape> fallback) const {
    Shape values = options.integers(name, least, std::move(fallback));
    if (values.size() != 1 && values.size() != axes) {
      options.refuse(name, text("one integer, or one for each of the ", axes, " spatial axes"));
    }
    values.resize(axes, values[0]);
    return values;
  }

  Shape weight_shape(int64_t first, int64_t second) const {
    Shape shape{first, second};
    for (const int64_t extent : taps) shape.push_back(extent);
    return shape;
  }

  // Checks the input first, so that a wrong one does not settle the weight's shape.
  int64_t channels_in(const Tensor& x) const {
    if (static_cast<size_t>(x.rank()) != axes + 2) {
      fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(),
           ", but must have a batch axis, a channel axis and ", axes, " more");
    }
    if (x.extent(1) % window.groups != 0) {
      fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(),
           ", but its channels must divide into ", window.groups, " groups");
    }
    return x.extent(1);
  }

  size_t axes;
  int64_t filters;
  int64_t channels;
  Shape taps;
  ConvOptions window;
};

// All the widths before, then all those after.
Shape padding_of(const Options& options, const Geometry& geometry) {
  const size_t axes = geometry.axes;
  Shape widths(2 * axes);
  const Value* given = options.find("padding");
  if (given == nullptr || given->kind() != OD_STRING) {
    const Shape each = geometry.per_axis(options, "padding", 0, Shape{0});
    for (size_t i = 0; i < axes; ++i) widths[i] = widths[axes + i] = each[i];
  } else if (options.choice("padding", {"valid", "same"}) == "same") {
    for (size_t i = 0; i < axes; ++i) {
      if (geometry.window.stride[i] != 1) options.refuse("stride", "1 with the padding \"same\"");
      const int64_t total = checked_product(geometry.taps[i] - 1, geometry.window.dilation[i]);
      widths[i] = total / 2;
      widths[axes + i] = total - total / 2;
    }
  }
  return widths;
}

// The mode of the operator `pad`; null for zeros, which conv adds itself.
const char* pad_mode_of(const Options& options) {
  const auto mode = options.choice("padding_mode", {"zeros", "reflect", "replicate", "circular"});
  if (mode == "zeros") return nullptr;
  return mode == "reflect" ? "reflect" : mode == "replicate" ? "edge" : "wrap";
}

Tensor padded(const Tensor& x, Ints widths, const char* mode) {
  Shape before(x.rank());
  Shape after(x.rank());
  std::ranges::copy(widths.first(widths.size() / 2), before.begin() + 2);
  std::ranges::copy(widths.last(widths.size() / 2), after.begin() + 2);
  return pad(x, before, after, mode);
}

Block convolution(const Options& options, size_t axes) {
  Geometry geometry(options, axes);
  const Shape widths = padding_of(options, geometry);
  const char* mode = pad_mode_of(options);
  if (mode == nullptr) geometry.window.padding = widths;
  const int64_t groups = geometry.window.groups;
  const Shape shape = geometry.weight_shape(
      geometry.filters, geometry.channels == OD_UNKNOWN ? OD_UNKNOWN : geometry.channels / groups);
  const Parameter weight(options, "weight", shape, Initializer::linear());
  const std::optional<Parameter> bias = bias_of(options, geometry.filters, shape);
  const auto forward = [=](const Block& self, const Tensor& x) {
    const int64_t channels = geometry.channels_in(x) / groups;
    const Tensor filters = weight.of(self, channels);
    return conv(mode == nullptr ? x : padded(x, widths, mode), filters,
                bias ? bias->of(self, channels) : Tensor(), geometry.window);
  };
  return layer(options, forward, {weight, bias});
}

Block transposed_convolution(const Options& options, size_t axes) {
  Geometry geometry(options, axes);
  geometry.window.padding = geometry.per_axis(options, "padding", 0, Shape{0});
  const Shape extra = geometry.per_axis(options, "output_padding", 0, Shape{0});
  for (size_t i = 0; i < axes; ++i) {
    if (extra[i] >= std::max(geometry.window.stride[i], geometry.window.dilation[i])) {
      options.refuse("output_padding", "less than the stride or the dilation");
    }
  }
  const Shape shape =
      geometry.weight_shape(geometry.channels, geometry.filters / geometry.window.groups);
  const Parameter weight(options, "weight", shape, Initializer::linear());
  const std::optional<Parameter> bias = bias_of(options, geometry.filters, shape);
  const auto forward = [=](const Block& self, const Tensor& x) {
    const int64_t channels = geometry.channels_in(x);
    const Tensor filters = weight.of(self, channels);
    return conv_transpose(x, filters, bias ? bias->of(self, channels) : Tensor(), geometry.window,
                          extra);
  };
  return layer(options, forward, {weight, bias});
}

Names options_with(std::string_view own) {
  return {"out_channels", "kernel_size", "in_channels", "stride",      "padding",   own,
          "dilation",     "groups",      "bias",        "weight_init", "bias_init", "dtype"};
}

}  // namespace

void add_convolutions(Registrar& registrar) {
  for (const size_t axes : {1, 2, 3}) {
    add_type(registrar, text("Conv", axes, 'd'), options_with("padding_mode"),
             [axes](const Options& options) { return convolution(options, axes); });
    add_type(registrar, text("ConvTranspose", axes, 'd'), options_with("output_padding"),
             [axes](const Options& options) { return transposed_convolution(options, axes); });
  }
}

}  // namespace opdock::nn
