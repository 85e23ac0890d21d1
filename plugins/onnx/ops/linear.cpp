// Matrix products, convolution and pooling.
#include "onnx/errors.hpp"
#include "onnx/ops/families.hpp"

namespace opdock::onnx {
namespace {

// The attributes that Conv and the pools share.
class Window {
 public:
  explicit Window(NodeReader& node)
      : taps_(list(node, "kernel_shape", 1)),
        strides_(list(node, "strides", 1)),
        dilations_(list(node, "dilations", 1)),
        pads_(list(node, "pads", 0)) {
    const std::string_view mode = node.string("auto_pad").value_or("NOTSET");
    same_ = mode == "SAME_UPPER" || mode == "SAME_LOWER";
    extra_first_ = mode == "SAME_LOWER";
    automatic_ = same_ || mode == "VALID";
    if (!automatic_ && mode != "NOTSET" && !mode.empty()) {
      fail(OD_BAD_FILE, "attribute \"auto_pad\" has the unknown value ", quote(mode));
    }
    if (automatic_ && std::ranges::count(pads_, 0) != std::ssize(pads_)) {
      fail(OD_BAD_FILE, "attributes \"auto_pad\" and \"pads\" exclude each other");
    }
  }

  bool is_automatic() const { return automatic_; }
  Ints taps() const { return taps_; }
  Ints strides() const { return strides_.empty() ? Ints(kOne) : strides_; }
  Ints dilations() const { return dilations_.empty() ? Ints(kOne) : dilations_; }

  // The window of a convolution, which is its weight's.
  Ints taps_of(const Tensor& weight) const {
    const Ints taps = weight.desc().shape().subspan(std::min(weight.rank(), 2));
    if (!taps_.empty() && !std::ranges::equal(taps_, taps)) {
      fail(OD_INVALID_ARGUMENT, "weights of shape ", weight.shape(), " do not fit kernel_shape ",
           taps_);
    }
    return taps;
  }

  // Checks the window against `x`. `computed` holds the result if it depends on x.
  Ints padding(const Tensor& x, Ints window, Shape& computed) const {
    const size_t axes = window.size();
    const auto fits = [](const Shape& given, size_t size) {
      return given.empty() || given.size() == size;
    };
    if (static_cast<size_t>(x.rank()) != axes + 2 || !fits(strides_, axes) ||
        !fits(dilations_, axes) || !fits(pads_, 2 * axes)) {
      fail(OD_INVALID_ARGUMENT, "an input of shape ", x.shape(), " does not go with window ",
           window, ", strides ", strides_, ", dilations ", dilations_, " and pads ", pads_);
    }
    if (!same_) return pads_.empty() ? Ints(kZero) : pads_;
    computed.resize(2 * axes);
    for (size_t i = 0; i < axes; ++i) {
      const int64_t extent = x.extent(static_cast<int>(i) + 2);
      const int64_t stride = strides_.empty() ? 1 : strides_[i];
      const int64_t reach = checked_product(window[i] - 1, dilations_.empty() ? 1 : dilations_[i]);
      // How far the last window reaches beyond the last element.
      const int64_t total = std::max<int64_t>(reach - (extent - 1) % stride, 0);
      computed[i] = extra_first_ ? total - total / 2 : total / 2;
      computed[axes + i] = total - computed[i];
    }
    return computed;
  }

  // For ConvTranspose, where `wanted` or auto_pad may give the result's extents instead of pads.
  // What is missing at the end of an axis is added to `extra`, its output padding.
  Shape transposed_padding(const Tensor& x, Ints window, Ints wanted, Shape& extra) const {
    Shape widths;
    const Ints given = padding(x, window, widths);
    const size_t axes = window.size();
    if (extra.empty()) extra.resize(axes);
    if (extra.size() != axes || (!wanted.empty() && wanted.size() != axes)) {
      fail(OD_INVALID_ARGUMENT, "an input of shape ", x.shape(),
           " does not go with output_padding ", extra, " and output_shape ", wanted);
    }
    if (!same_ && wanted.empty()) return {given.begin(), given.end()};
    widths.resize(2 * axes);
    for (size_t i = 0; i < axes; ++i) {
      const int64_t extent = x.extent(static_cast<int>(i) + 2);
      const int64_t stride = strides_.empty() ? 1 : strides_[i];
      const int64_t reach = checked_product(window[i] - 1, dilations_.empty() ? 1 : dilations_[i]);
      const int64_t spread = checked_product(extent, stride);
      const int64_t excess = spread - (wanted.empty() ? spread : wanted[i]);
      if (std::max({std::abs(excess), stride, reach, extra[i]}) > INT32_MAX) {
        fail(OD_INVALID_ARGUMENT, "the padding of axis ", i + 2, " would pass ", INT32_MAX);
      }
      const int64_t total = excess - stride + reach + 1 + extra[i];
      const int64_t cut = std::max<int64_t>(total, 0);
      extra[i] += cut - total;
      widths[i] = same_ && !extra_first_ ? cut / 2 : cut - cut / 2;
      widths[axes + i] = cut - widths[i];
    }
    return widths;
  }

  // The padding with which ceil_mode's last, partial windows are whole.
  Shape padding_for_ceil(const Tensor& x) const {
    Shape computed;
    const Ints given = padding(x, taps_, computed);
    const size_t axes = taps_.size();
    Shape widths(given.begin(), given.end());
    widths.resize(2 * axes);
    for (size_t i = 0; i < axes; ++i) {
      const int64_t stride = strides_.empty() ? 1 : strides_[i];
      const int64_t reach = checked_product(taps_[i] - 1, dilations_.empty() ? 1 : dilations_[i]);
      if (std::max({stride, reach, widths[i], widths[axes + i]}) > INT32_MAX) {
        fail(OD_INVALID_ARGUMENT, "the window of axis ", i + 2, " would pass ", INT32_MAX);
      }
      const int64_t end = widths[i] + x.extent(static_cast<int>(i) + 2);
      const int64_t room = std::max<int64_t>(end + widths[axes + i] - reach - 1, 0);
      const int64_t start = ceil_div(room, stride) * stride;
      if (start < end) widths[axes + i] += start - room;
    }
    return widths;
  }

  static Shape list(NodeReader& node, std::string_view name, int64_t least) {
    Shape values = node.integers(name).value_or(Shape());
    if (std::ranges::any_of(values, [&](int64_t value) { return value < least; })) {
      fail(OD_BAD_FILE, "attribute ", quote(name), " is ", values, ", but none may be below ",
           least);
    }
    return values;
  }

 private:
  static constexpr std::array<int64_t, 1> kZero{0};
  static constexpr std::array<int64_t, 1> kOne{1};

  Shape taps_;
  Shape strides_;
  Shape dilations_;
  Shape pads_;
  bool automatic_ = false;
  bool same_ = false;
  bool extra_first_ = false;
};

// A view, so a transposed weight is still packed only once.
Tensor swap_last_axes(const Tensor& x) {
  if (x.rank() <= 2) return transpose(x);
  Shape axes = axes_from(0, x);
  std::swap(axes[axes.size() - 2], axes.back());
  return transpose(x, axes);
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
    Tensor y = matmul(transpose_a ? swap_last_axes(a) : a, transpose_b ? transpose(b) : b);
    if (alpha.value() != 1) y *= alpha.beside(y);
    if (io.has(2) && beta.value() != 0) {
      const Tensor& c = io.tensor(2);
      y += beta.value() == 1 ? c : c * beta.beside(c);
    }
    io.give(cast(y, a.dtype()));
  };
}

Step conv_step(NodeReader& node, const char* op) {
  return [op, window = Window(node), groups = node.integer("group").value_or(1)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Tensor& weight = io.tensor(1);
    const Ints taps = window.taps_of(weight);
    Shape computed;
    io.give(call(op, io.has(2) ? Tensors{x, weight, io.tensor(2)} : Tensors{x, weight},
                 {{"stride", window.strides()},
                  {"padding", window.padding(x, taps, computed)},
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

Step pool_step(NodeReader& node, const char* op) {
  const Window window(node);
  if (window.taps().empty()) fail(OD_BAD_FILE, "attribute \"kernel_shape\" is missing");
  // With auto_pad, the specification gives the same extents with ceil_mode as without.
  const bool ceil_mode = node.flag("ceil_mode") && !window.is_automatic();
  const bool averages = std::string_view(op) == "avg_pool";
  const bool count_padding = averages && node.flag("count_include_pad");
  // It concerns only the second output, which the table refuses.
  if (!averages) node.accept("storage_order", AttributeType::kInt);
  return [=](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    Shape computed;
    const std::array<Attribute, 6> attributes{
        {{"window", window.taps()},
         {"stride", window.strides()},
         {"padding", window.padding(x, window.taps(), computed)},
         {"dilation", window.dilations()},
         {"ceil_mode", ceil_mode},
         {"count_padding", count_padding}}};
    // 8-bit integers are pooled as floats, which hold them exactly.
    io.give(cast(call(op, {x}, std::span(attributes).first(averages ? 6 : 5)), x.dtype()));
  };
}

Step global_pool_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    const Shape axes = axes_from(2, io.tensor(0));
    io.give(call(op, {io.tensor(0)}, {{"axes", axes}, {"keepdims", true}}));
  };
}

Step lp_pool_step(NodeReader& node, const char* op) {
  const Window window(node);
  if (window.taps().empty()) fail(OD_BAD_FILE, "attribute \"kernel_shape\" is missing");
  const bool ceil_mode = node.flag("ceil_mode") && !window.is_automatic();
  return lp_step(node, [=](const Tensor& x) {
    Shape computed = ceil_mode ? window.padding_for_ceil(x) : Shape();
    const Ints padding = ceil_mode ? computed : window.padding(x, window.taps(), computed);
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

}  // namespace opdock::onnx
