// Reductions. In ONNX the result has the input's dtype.
#include "onnx/ops/families.hpp"

namespace opdock::onnx {
namespace {

// Applies an operator over a node's axes, which are its second input.
class Reduction {
 public:
  Reduction(NodeReader& node, int64_t axes_are_input_since)
      : keepdims_(node.flag("keepdims", true)),
        empty_means_none_(node.opset() >= axes_are_input_since &&
                          node.flag("noop_with_empty_axes")) {
    node.promote("axes", AttributeType::kInts, 1, axes_are_input_since);
  }

  Tensor operator()(const char* op, const Tensor& x, NodeCall& io) const {
    const Ints given = io.ints(1);
    const auto axes = given.empty() && !empty_means_none_ ? std::nullopt : std::optional(given);
    return call(op, {x}, {{"axes", axes}, {"keepdims", keepdims_}});
  }

 private:
  bool keepdims_;
  bool empty_means_none_;
};

// Left to themselves, integers would be computed in float32, which holds too few of them.
Tensor as_floats(const Tensor& x) { return is_float(x.dtype()) ? x : cast(x, DType::kFloat64); }

// body(reduce, x, io) gives the result in any dtype.
template <class Body>
Step reduction_step(NodeReader& node, Body body, int64_t axes_are_input_since = 18) {
  return [body, reduce = Reduction(node, axes_are_input_since)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    io.give(cast(body(reduce, x, io), x.dtype()));
  };
}

}  // namespace

Step reduce_step(NodeReader& node, const char* op) {
  const bool needs_floats = std::string_view(op) == "mean";
  return reduction_step(node, [=](const Reduction& reduce, const Tensor& x, NodeCall& io) {
    return reduce(op, needs_floats ? as_floats(x) : x, io);
  });
}

Step reduce_sum_step(NodeReader& node, const char* op) {
  return reduction_step(
      node,
      [op](const Reduction& reduce, const Tensor& x, NodeCall& io) { return reduce(op, x, io); },
      13);
}

Step reduce_l1_step(NodeReader& node, const char* /*op*/) {
  return reduction_step(node, [](const Reduction& reduce, const Tensor& x, NodeCall& io) {
    return reduce("sum", abs(x), io);
  });
}

Step reduce_l2_step(NodeReader& node, const char* /*op*/) {
  return reduction_step(node, [](const Reduction& reduce, const Tensor& x, NodeCall& io) {
    const Tensor floats = as_floats(x);
    return sqrt(reduce("sum", floats * floats, io));
  });
}

Step reduce_sum_square_step(NodeReader& node, const char* /*op*/) {
  return reduction_step(node, [](const Reduction& reduce, const Tensor& x, NodeCall& io) {
    return reduce("sum", x * x, io);
  });
}

Step arg_reduce_step(NodeReader& node, const char* op) {
  return [op, axis = node.integer("axis").value_or(0), keepdims = node.flag("keepdims", true),
          last = node.flag("select_last_index")](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    // The last extreme is the first of the reversed view.
    const Tensor index = call(op, {last ? slice(x, axis, {.step = -1}) : x},
                              {{"axes", axis}, {"keepdims", keepdims}});
    io.give(last ? x.extent(axis_in(axis, x)) - 1 - index : index);
  };
}

}  // namespace opdock::onnx
