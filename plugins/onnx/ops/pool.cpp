// Pooling.
#include <cmath>

#include "onnx/ops/parts.hpp"
#include "onnx/ops/window.hpp"
#include "opdock/cpp/quantized.hpp"

namespace opdock::onnx {
namespace {

Window pooling_window(NodeReader& node) {
  Window window(node);
  if (window.taps().empty()) fail(OD_BAD_FILE, "attribute \"kernel_shape\" is missing");
  return window;
}

// Each element's index in all of `x`, with the spatial axes in reverse if `column_major`.
Tensor places_in(const Tensor& x, bool column_major) {
  Shape axes = axes_from(0, x);
  if (column_major) std::reverse(axes.begin() + 2, axes.end());
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(x.extent(static_cast<int>(axis)));
  return transpose(reshape(counting(x, x.elements()), shape), axes);
}

// The place of the first element of each window that is its maximum, `y`.
Tensor find_maxima(const Tensor& x, const Tensor& y, const Window& window, bool column_major) {
  const Shape widths = window.padding_for_ceil(x);
  const auto axes = std::ssize(window.taps());
  Shape before{0, 0};
  Shape after{0, 0};
  before.insert(before.end(), widths.begin(), widths.begin() + axes);
  after.insert(after.end(), widths.begin() + axes, widths.end());
  const Tensor values = pad(x, before, after, "constant", scalar(std::nan(""), x));
  const Tensor places = pad(places_in(x, column_major), before, after);
  Tensor found;
  for (int64_t tap = element_count(window.taps()) - 1; tap >= 0; --tap) {
    std::vector<Range> ranges(x.rank());
    for (int64_t i = axes - 1, rest = tap; i >= 0; rest /= window.taps()[i--]) {
      const int64_t first = rest % window.taps()[i] * window.dilation_of(i);
      const int64_t last = first + (y.extent(static_cast<int>(i) + 2) - 1) * window.stride_of(i);
      ranges[i + 2] = {first, last + 1, window.stride_of(i)};
    }
    const Tensor here = slice(places, ranges);
    found = found ? where(equal(slice(values, ranges), y), here, found) : here;
  }
  return found;
}

// The root of total(|x| to the power p).
template <class Total>
Step lp_step(NodeReader& node, Total total) {
  const int64_t p = node.integer("p").value_or(2);
  if (p < 1) fail(OD_BAD_FILE, "attribute \"p\" is ", p, ", but must be positive");
  return [p, total](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    io.give(p == 2 ? sqrt(total(x * x)) : pow(total(pow(abs(x), p)), 1 / static_cast<double>(p)));
  };
}

}  // namespace

Step pool_step(NodeReader& node, const char* op) {
  const Window window = pooling_window(node);
  // With auto_pad, the specification gives the same extents with ceil_mode as without.
  const bool ceil_mode = node.flag("ceil_mode") && !window.is_automatic();
  const bool averages = std::string_view(op) == "avg_pool";
  const bool count_padding = averages && node.flag("count_include_pad");
  const bool column_major = !averages && node.flag("storage_order");
  return [=](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Sizes padding = window.padding(x, window.taps());
    const std::array<Attribute, 6> attributes{{{"window", window.taps()},
                                               {"stride", window.strides()},
                                               {"padding", padding},
                                               {"dilation", window.dilations()},
                                               {"ceil_mode", ceil_mode},
                                               {"count_padding", count_padding}}};
    // Bytes are spelled as in a QDQ file, so that a fuser which pools them as they are finds both.
    const bool has_bytes = !averages && is_integer(x.dtype()) && size_of(x.dtype()) == 1;
    const Tensor one = has_bytes ? scalar(1.0, x) : Tensor();
    const Tensor zero = has_bytes ? scalar(0.0, x) : Tensor();
    const Tensor floats = has_bytes ? dequantize({x, one, zero}) : x;
    const Tensor y = call(op, {floats}, std::span(attributes).first(averages ? 6 : 5));
    if (io.wants(1)) io.give(find_maxima(cast(floats, y.dtype()), y, window, column_major), 1);
    io.give(has_bytes ? quantize(y, one, zero, x.dtype()) : cast(y, x.dtype()));
  };
}

Step global_pool_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    const Shape axes = axes_from(2, io.tensor(0));
    io.give(call(op, {io.tensor(0)}, {{"axes", axes}, {"keepdims", true}}));
  };
}

Step lp_pool_step(NodeReader& node, const char* op) {
  const Window window = pooling_window(node);
  const bool ceil_mode = node.flag("ceil_mode") && !window.is_automatic();
  return lp_step(node, [=](const Tensor& x) {
    const Sizes padding =
        ceil_mode ? sizes_of(window.padding_for_ceil(x)) : window.padding(x, window.taps());
    const Tensor means = call(op, {x},
                              {{"window", window.taps()},
                               {"stride", window.strides()},
                               {"padding", padding},
                               {"dilation", window.dilations()},
                               {"count_padding", true}});
    return means * element_count(window.taps());
  });
}

Step global_lp_pool_step(NodeReader& node, const char* /*op*/) {
  return lp_step(node, [](const Tensor& x) { return sum(x, axes_from(2, x), true); });
}

Step max_unpool_step(NodeReader& node, const char* /*op*/) {
  return [window = pooling_window(node)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    Shape extra;
    Shape widths = window.transposed_padding(x, window.taps(), {}, extra);
    const size_t axes = window.taps().size();
    widths.resize(2 * axes);
    Shape shape = x.shape();
    for (size_t i = 0; i < axes; ++i) {
      const int64_t reach = checked_product(window.taps()[i] - 1, window.dilation_of(i));
      const int64_t spread = checked_product(shape[i + 2] - 1, window.stride_of(i));
      if (std::max({reach, spread, widths[i], widths[axes + i]}) > INT32_MAX) {
        fail(OD_INVALID_ARGUMENT, "axis ", i + 2, " of the result would pass ", INT32_MAX);
      }
      shape[i + 2] = spread + reach + 1 - widths[i] - widths[axes + i];
    }
    // The specification's test counts indices in one of the two shapes, and exporters in the other.
    if (io.has(2) && !std::ranges::equal(io.ints(2), shape)) {
      fail(OD_UNSUPPORTED, "output_shape is ", io.ints(2), ", but only ", shape, " is supported");
    }
    Tensor blank = beside(x, zeros({element_count(shape)}, x.dtype()));
    io.give(reshape(scatter(std::move(blank), io.tensor(1), x), shape));
  };
}

}  // namespace opdock::onnx
