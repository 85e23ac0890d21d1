// The shape rule of a convolution, for the fused operators that have one inside.
#pragma once

#include <algorithm>
#include <optional>

#include "opdock/cpp/signature.hpp"

namespace opdock::common {

// None unless the two operands agree, and the attributes are as conv's own rule leaves them.
inline std::optional<Shape> conv_shape(const Signature& call, const DescView& x,
                                       const DescView& weight) {
  const int64_t groups = call.integer("groups");
  if (x.rank() < 3 || x.rank() > 5 || weight.rank() != x.rank() || groups <= 0 ||
      weight.extent(0) % groups != 0 || checked_product(weight.extent(1), groups) != x.extent(1)) {
    return std::nullopt;
  }
  const auto within = [](Ints values, size_t count, int64_t least) {
    return values.size() == count && std::ranges::min(values) >= least &&
           std::ranges::max(values) <= INT32_MAX;
  };
  const size_t spatial = x.rank() - 2;
  const Ints taps = weight.shape().subspan(2);
  const Ints stride = call.ints("stride");
  const Ints dilation = call.ints("dilation");
  const Ints padding = call.ints("padding");
  if (!within(taps, spatial, 1) || !within(stride, spatial, 1) || !within(dilation, spatial, 1) ||
      !within(padding, 2 * spatial, 0)) {
    return std::nullopt;
  }
  Shape shape{x.extent(0), weight.extent(0)};
  for (size_t i = 0; i < spatial; ++i) {
    const int64_t slack =
        x.shape()[i + 2] + padding[i] + padding[spatial + i] - (taps[i] - 1) * dilation[i] - 1;
    if (slack < 0) return std::nullopt;
    shape.push_back(slack / stride[i] + 1);
  }
  return shape;
}

}  // namespace opdock::common
