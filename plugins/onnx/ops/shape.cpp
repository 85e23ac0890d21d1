// Operators that read or change a tensor's shape. Their results are views, or stay on the host.
#include "onnx/ops/families.hpp"

namespace opdock::onnx {

Step shape_step(NodeReader& node, const char* /*op*/) {
  return [start = node.integer("start").value_or(0),
          end = node.integer("end").value_or(INT64_MAX)](NodeCall& io) {
    const Ints shape = io.tensor(0).desc().shape();
    const auto at = [&](int64_t bound) {
      const int64_t rank = std::ssize(shape);
      return shape.begin() + std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
    };
    io.give(Small{Shape(at(start), std::max(at(start), at(end)))});
  };
}

Step size_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) { io.give(Small{{io.tensor(0).elements()}, true}); };
}

Step reshape_step(NodeReader& node, const char* /*op*/) {
  return [zero_is_zero = node.flag("allowzero")](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Ints given = io.ints(1);
    if (zero_is_zero || std::ranges::count(given, 0) == 0) return io.give(reshape(x, given));
    Shape shape(given.begin(), given.end());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.extent(static_cast<int>(axis));
    }
    io.give(reshape(x, shape));
  };
}

Step flatten_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis").value_or(1)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Ints shape = x.desc().shape();
    const size_t outer = axis == x.rank() ? x.rank() : axis_in(axis, x);
    io.give(reshape(x, {element_count(shape.first(outer)), element_count(shape.subspan(outer))}));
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
    const Ints given = io.ints(1);
    Shape shape(std::max<size_t>(x.rank(), given.size()), 1);
    std::ranges::copy_backward(given, shape.end());
    for (int axis = -x.rank(); axis < 0; ++axis) {
      if (shape.end()[axis] == 1) shape.end()[axis] = x.extent(axis);
    }
    io.give(broadcast_to(x, shape));
  };
}

}  // namespace opdock::onnx
