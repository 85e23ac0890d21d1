// The geometry that the shape rules of convolution and pooling share.
#pragma once

#include "core/ops/rules.hpp"

namespace opdock::ops {

inline int spatial_rank(const DescView& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    fail(OD_INVALID_ARGUMENT, "operand 0 has shape ", x.shape(),
         ", but must have a batch axis, a channel axis and 1 to 3 spatial axes");
  }
  return x.rank() - 2;
}

// The attribute, repeated to `length` entries, which kernels then get.
inline Shape per_axis(Inference& call, const char* name, Ints values, size_t length,
                      int64_t least) {
  const size_t spatial = spatial_rank(call.input(0));
  if ((values.size() != 1 && values.size() != spatial && values.size() != length) ||
      std::ranges::min(values) < least || std::ranges::max(values) > INT32_MAX) {
    fail(OD_INVALID_ARGUMENT, name, " is ", values, ", but for shape ", call.input(0).shape(),
         " it takes 1 or ", spatial, length == spatial ? "" : text(" or ", length),
         " entries from ", least, " to ", INT32_MAX);
  }
  Shape repeated(length);
  for (size_t i = 0; i < length; ++i) repeated[i] = values[i % values.size()];
  call.canonicalize({name, repeated});
  return repeated;
}

struct Sliding {
  Sliding(Inference& call, Ints extents, Ints strides)
      : window(copy_of(extents)),
        stride(per_axis(call, "stride", strides, window.size(), 1)),
        dilation(per_axis(call, "dilation", call.ints("dilation"), window.size(), 1)),
        padding(per_axis(call, "padding", call.ints("padding"), 2 * window.size(), 0)) {}

  int64_t reach(size_t axis) const { return checked_product(window[axis] - 1, dilation[axis]) + 1; }

  Shape output_shape(const DescView& x, int64_t channels, bool ceil_mode) const {
    Shape shape{x.extent(0), channels};
    for (size_t axis = 0; axis < window.size(); ++axis) {
      const int64_t to_end = checked_sum(x.extent(axis + 2), padding[axis]);
      const int64_t padded = checked_sum(to_end, padding[axis + window.size()]);
      const int64_t slack = padded - reach(axis);
      int64_t count = slack < 0 ? 0 : slack / stride[axis] + 1;
      const bool ends_flush = slack >= 0 && slack % stride[axis] == 0;
      if (ceil_mode && !ends_flush && slack > -stride[axis] && count * stride[axis] < to_end)
        ++count;
      if (count == 0) {
        fail(OD_INVALID_ARGUMENT, "the window spans ", reach(axis), " on axis ", axis + 2,
             ", but operand 0, of shape ", x.shape(), ", has only ", padded,
             " there with its padding");
      }
      shape.push_back(count);
    }
    return shape;
  }

  Shape window, stride, dilation, padding;
};

// Checks operands 0 and 1 of a convolution, and its attributes.
Shape convolved_shape(Inference& call);

// Operand `operand` is the gradient of a result, so it must have that result's shape.
inline void require_upstream(const Signature& call, int operand, Ints shape) {
  if (!std::ranges::equal(call.input(operand).shape(), shape)) {
    fail(OD_INVALID_ARGUMENT, "operand ", operand, " has shape ", call.input(operand).shape(),
         ", but must have ", shape, ", that of the result whose gradient it is");
  }
}

}  // namespace opdock::ops
