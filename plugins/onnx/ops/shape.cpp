// Operators that read or change a tensor's shape. Their results are views, or stay on the host.
#include "onnx/ops/families.hpp"

namespace opdock::onnx {

namespace {

Sizes shape_of(const NodeCall& io) {
  const std::optional<Small>& small = io.datum(0).small;
  if (!small) return io.tensor(0).sizes();
  return small->is_scalar ? Sizes() : Sizes{std::ssize(small->values)};
}

}  // namespace

Step shape_step(NodeReader& node, const char* /*op*/) {
  return [start = node.integer("start").value_or(0),
          end = node.integer("end").value_or(INT64_MAX)](NodeCall& io) {
    const Sizes shape = shape_of(io);
    const auto at = [&](int64_t bound) {
      const int64_t rank = std::ssize(shape);
      return shape.begin() + std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
    };
    io.give(Small{Sizes(at(start), std::max(at(start), at(end)))});
  };
}

Step size_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) { io.give(Small{{product_of(shape_of(io))}, true}); };
}

Step reshape_step(NodeReader& node, const char* /*op*/) {
  return [zero_is_zero = node.flag("allowzero")](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    Sizes shape = io.sizes(1);
    for (int axis = 0; !zero_is_zero && axis < std::ssize(shape); ++axis) {
      Size& extent = shape[axis];
      const bool may_be_zero = axis < x.rank() ? extent.is_traced() || extent == 0 : extent == 0;
      if (may_be_zero) extent = where(equal(extent, 0), x.size(axis), extent);
    }
    io.give(reshape(x, shape));
  };
}

Step flatten_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis").value_or(1)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Sizes all = x.sizes();
    const std::span<const Size> shape = all;
    const size_t outer = axis == x.rank() ? x.rank() : axis_in(axis, x);
    io.give(reshape(x, Sizes{product_of(shape.first(outer)), product_of(shape.subspan(outer))}));
  };
}

Step squeeze_step(NodeReader& node, const char* /*op*/) {
  node.promote("axes", AttributeType::kInts, 1, 13);
  return [](NodeCall& io) {
    const Ints axes = io.ints(1);
    io.give(axes.empty() ? squeeze(io.tensor(0)) : squeeze(io.tensor(0), axes));
  };
}

Step unsqueeze_step(NodeReader& node, const char* /*op*/) {
  node.promote("axes", AttributeType::kInts, 1, 13);
  return [](NodeCall& io) { io.give(expand_dims(io.tensor(0), io.ints(1))); };
}

Step transpose_step(NodeReader& node, const char* /*op*/) {
  return [axes = node.integers("perm")](NodeCall& io) {
    io.give(axes ? transpose(io.tensor(0), *axes) : transpose(io.tensor(0)));
  };
}

// The given shape broadcasts too: where it has a 1, or no axis, the input's extent stays.
Step expand_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Sizes& given = io.sizes(1);
    Sizes shape(std::max<size_t>(x.rank(), given.size()), 1);
    std::ranges::copy_backward(given, shape.end());
    for (int axis = -x.rank(); axis < 0; ++axis)
      shape.end()[axis] = where(equal(shape.end()[axis], 1), x.size(axis), shape.end()[axis]);
    io.give(broadcast_to(x, shape));
  };
}

}  // namespace opdock::onnx
