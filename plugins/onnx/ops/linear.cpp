// Matrix products and convolution.
#include <cmath>

#include "onnx/ops/parts.hpp"
#include "onnx/ops/window.hpp"

namespace opdock::onnx {
namespace {

// A view, so a transposed weight is still packed only once.
Tensor swap_last_axes(const Tensor& x) {
  if (x.rank() <= 2) return transpose(x);
  Shape axes = axes_from(0, x);
  std::swap(axes[axes.size() - 2], axes.back());
  return transpose(x, axes);
}

// In a float32, or beside one, a long integer would lose its last bits.
Tensor scaled_term(const Tensor& term, const Coefficient& factor) {
  const double value = factor.value();
  if (value == 1) return term;
  if (is_float(term.dtype())) {
    const Tensor wide = widened(term);
    return wide * factor.beside(wide);
  }
  const bool is_whole = value == std::trunc(value) && std::abs(value) < 0x1p63;
  if (!is_whole) return cast(term, DType::kFloat64) * value;
  return term * beside(term, cast(scalar(static_cast<int64_t>(value)), term.dtype()));
}

}  // namespace

Step matmul_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) { io.give(call(op, {io.tensor(0), io.tensor(1)})); };
}

Step gemm_step(NodeReader& node, const char* /*op*/) {
  return [alpha = Coefficient(node.real("alpha").value_or(1)),
          beta = Coefficient(node.real("beta").value_or(1)), transpose_a = node.flag("transA"),
          transpose_b = node.flag("transB"), any_rank = node.opset() >= 29](NodeCall& io) {
    const Tensor& a = io.tensor(0);
    const Tensor& b = io.tensor(1);
    if (b.rank() != 2 || (a.rank() != 2 && !any_rank)) {
      fail(OD_INVALID_ARGUMENT, "shapes ", a.shape(), " and ", b.shape(), " must be matrices");
    }
    // The product alone may pass the range of a 16-bit float.
    const Tensor rows = alpha.value() != 1 && is_16_bit_float(a.dtype()) ? widened(a) : a;
    Tensor y = scaled_term(
        matmul(transpose_a ? swap_last_axes(rows) : rows, transpose_b ? transpose(b) : b), alpha);
    if (io.has(2) && beta.value() != 0) y += scaled_term(io.tensor(2), beta);
    io.give(cast(y, a.dtype()));
  };
}

Step conv_step(NodeReader& node, const char* op) {
  return [op, window = Window(node), groups = node.integer("group").value_or(1)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Tensor& weight = io.tensor(1);
    const Sizes padding = window.padding(x, window.taps_of(weight));
    io.give(call(op, io.has(2) ? Tensors{x, weight, io.tensor(2)} : Tensors{x, weight},
                 {{"stride", window.strides()},
                  {"padding", padding},
                  {"dilation", window.dilations()},
                  {"groups", groups}}));
  };
}

Step conv_transpose_step(NodeReader& node, const char* op) {
  return [op, window = Window(node), groups = node.integer("group").value_or(1),
          output_padding = Window::list(node, "output_padding", 0),
          output_shape = Window::list(node, "output_shape", 1)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Tensor& weight = io.tensor(1);
    Shape extra = output_padding;
    const Shape padding = window.transposed_padding(x, window.taps_of(weight), output_shape, extra);
    io.give(call(op, io.has(2) ? Tensors{x, weight, io.tensor(2)} : Tensors{x, weight},
                 {{"stride", window.strides()},
                  {"padding", padding},
                  {"dilation", window.dilations()},
                  {"groups", groups},
                  {"output_padding", extra}}));
  };
}

// A depthwise convolution over the state and the input, whose last steps are the next state.
Step causal_conv_step(NodeReader& node, const char* /*op*/) {
  return [gates = node.choice("activation", {"none", "silu", "swish"}) != 0](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 3, 3);
    const Tensor& weight = ranked(io, 1, 3, 3);
    const int64_t history = weight.extent(2) - 1;
    if (io.has(3) && io.tensor(3).extent(-1) != history) {
      fail(OD_INVALID_ARGUMENT, "a state of shape ", io.tensor(3).shape(), " does not hold ",
           history, " steps");
    }
    const Tensor all =
        io.has(3) ? concat({io.tensor(3), x}, 2) : pad(x, {0, 0, history}, {0, 0, 0});
    const Tensor y =
        conv(all, weight, io.has(2) ? io.tensor(2) : Tensor(), {.groups = x.extent(1)});
    io.give(gates ? cast(widened(y) * sigmoid(widened(y)), y.dtype()) : y);
    io.give(slice_between(all, 2, x.size(2)), 1);
  };
}

// A transposed convolution whose filters each put one row of the input at its own tap.
Step col2im_step(NodeReader& node, const char* /*op*/) {
  return [given = ConvOptions{Window::list(node, "strides", 1), Window::list(node, "pads", 0),
                              Window::list(node, "dilations", 1)}](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 3, 3);
    const Ints image = io.ints(1);
    const Ints block = io.ints(2);
    const size_t axes = image.size();
    if (axes > 3 || !is_float(x.dtype())) fail(OD_UNSUPPORTED, "it takes floats, up to 3 axes");
    ConvOptions options = given;
    if (options.stride.empty()) options.stride.assign(axes, 1);
    if (options.padding.empty()) options.padding.assign(2 * axes, 0);
    if (options.dilation.empty()) options.dilation.assign(axes, 1);
    const auto is_sane = [](Ints list, size_t size, int64_t least) {
      return list.size() == size && std::ranges::all_of(list, [&](int64_t value) {
               return value >= least && value <= INT32_MAX;
             });
    };
    if (!is_sane(image, axes, 1) || !is_sane(block, axes, 1) || !is_sane(options.stride, axes, 1) ||
        !is_sane(options.dilation, axes, 1) || !is_sane(options.padding, 2 * axes, 0) ||
        x.extent(1) % element_count(block) != 0) {
      fail(OD_INVALID_ARGUMENT, "shape ", x.shape(), " does not go with image ", image, ", block ",
           block, " and its attributes");
    }
    const int64_t taps = element_count(block);
    Shape columns{x.extent(0) * (x.extent(1) / taps), taps};
    Shape filters{taps, 1};
    Shape result{x.extent(0), x.extent(1) / taps};
    Shape extra;
    for (size_t i = 0; i < axes; ++i) {
      const int64_t room = image[i] + options.padding[i] + options.padding[axes + i] -
                           options.dilation[i] * (block[i] - 1) - 1;
      if (room < 0) fail(OD_INVALID_ARGUMENT, "block ", block, " does not fit in image ", image);
      columns.push_back(room / options.stride[i] + 1);
      extra.push_back(room % options.stride[i]);
      filters.push_back(block[i]);
      result.push_back(image[i]);
    }
    const Tensor identity = equal(counting(x, taps), along(counting(x, taps), 0, 2));
    const Tensor weight = reshape(cast(identity, x.dtype()), filters);
    io.give(reshape(conv_transpose(reshape(x, columns), weight, {}, options, extra), result));
  };
}

Step einsum_step(NodeReader& node, const char* /*op*/) {
  const std::optional<std::string_view> given = node.string("equation");
  if (!given || given->find('\0') != std::string_view::npos)
    fail(OD_BAD_FILE, "attribute \"equation\" is missing or damaged");
  return [equation = std::string(*given)](NodeCall& io) {
    std::vector<Tensor> operands(io.input_count());
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = io.tensor(i);
    io.give(call("einsum", operands, {{"equation", equation.c_str()}}));
  };
}

}  // namespace opdock::onnx
