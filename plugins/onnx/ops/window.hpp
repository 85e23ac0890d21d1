// The attributes that convolutions and pools share.
#pragma once

#include "onnx/errors.hpp"
#include "onnx/ops/families.hpp"

namespace opdock::onnx {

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
  int64_t stride_of(size_t axis) const { return strides_.empty() ? 1 : strides_[axis]; }
  int64_t dilation_of(size_t axis) const { return dilations_.empty() ? 1 : dilations_[axis]; }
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

  // Checks the window against `x`.
  Sizes padding(const Tensor& x, Ints window) const {
    const size_t axes = window.size();
    const auto fits = [](const Shape& given, size_t size) {
      return given.empty() || given.size() == size;
    };
    if (static_cast<size_t>(x.rank()) != axes + 2 || !fits(strides_, axes) ||
        !fits(dilations_, axes) || !fits(pads_, 2 * axes)) {
      fail(OD_INVALID_ARGUMENT, "an input of shape ", x.shape(), " does not go with window ",
           window, ", strides ", strides_, ", dilations ", dilations_, " and pads ", pads_);
    }
    if (!same_) return sizes_of(pads_.empty() ? Ints(kZero) : pads_);
    Sizes widths(2 * axes);
    for (size_t i = 0; i < axes; ++i) {
      const int64_t reach = checked_product(window[i] - 1, dilation_of(i));
      // How far the last window reaches beyond the last element.
      const Size total =
          stride_of(i) == 1
              ? reach
              : maximum(reach - (x.size(static_cast<int>(i) + 2) - 1) % stride_of(i), 0);
      widths[i] = extra_first_ ? total - total / 2 : total / 2;
      widths[axes + i] = total - widths[i];
    }
    return widths;
  }

  // For ConvTranspose, where `wanted` or auto_pad may give the result's extents instead of pads.
  // What is missing at the end of an axis is added to `extra`, its output padding.
  Shape transposed_padding(const Tensor& x, Ints window, Ints wanted, Shape& extra) const {
    Shape widths = values_of(padding(x, window));
    const size_t axes = window.size();
    if (extra.empty()) extra.resize(axes);
    if (extra.size() != axes || (!wanted.empty() && wanted.size() != axes)) {
      fail(OD_INVALID_ARGUMENT, "an input of shape ", x.shape(),
           " does not go with output_padding ", extra, " and output_shape ", wanted);
    }
    if (!same_ && wanted.empty()) return widths;
    widths.resize(2 * axes);
    for (size_t i = 0; i < axes; ++i) {
      const int64_t extent = x.extent(static_cast<int>(i) + 2);
      const int64_t stride = stride_of(i);
      const int64_t reach = checked_product(window[i] - 1, dilation_of(i));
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
    const size_t axes = taps_.size();
    Shape widths = values_of(padding(x, taps_));
    widths.resize(2 * axes);
    for (size_t i = 0; i < axes; ++i) {
      const int64_t stride = stride_of(i);
      const int64_t reach = checked_product(taps_[i] - 1, dilation_of(i));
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

}  // namespace opdock::onnx
