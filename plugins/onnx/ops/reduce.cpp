// Reductions. In ONNX the result has the input's dtype.
#include <cmath>

#include "onnx/ops/parts.hpp"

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

// Rounded toward zero. Quotients and remainders are summed apart, so nothing overflows.
Tensor integer_mean(const Reduction& reduce, const Tensor& given, NodeCall& io) {
  const Tensor x = given.dtype() == DType::kUInt64 ? given : cast(given, DType::kInt64);
  Tensor total = reduce("sum", x, io);
  if (x.elements() == 0) return total;
  const int64_t count = x.elements() / total.elements();
  const Tensor rest = reduce("sum", remainder(x, count), io);
  const Tensor lower = reduce("sum", floor_divide(x, count), io) + floor_divide(rest, count);
  return lower + logical_and(lower < 0, not_equal(remainder(rest, count), 0));
}

// Each round doubles the number of factors in every product.
Tensor running_product(Tensor x, int axis) {
  for (int64_t reach = 1; reach < x.extent(axis); reach *= 2) {
    const Tensor longer = slice_axis(x, axis, reach) * slice_axis(x, axis, 0, -reach);
    x = concat({slice_axis(x, axis, 0, reach), longer}, axis);
  }
  return x;
}

}  // namespace

Step reduce_step(NodeReader& node, const char* op) {
  const bool needs_floats = std::string_view(op) != "prod";
  return reduction_step(node, [=](const Reduction& reduce, const Tensor& x, NodeCall& io) {
    return reduce(op, needs_floats ? as_floats(x) : x, io);
  });
}

Step reduce_mean_step(NodeReader& node, const char* op) {
  return reduction_step(node, [op](const Reduction& reduce, const Tensor& x, NodeCall& io) {
    return is_float(x.dtype()) ? reduce(op, x, io) : integer_mean(reduce, x, io);
  });
}

// Over no elements the result is an infinity, which a cast turns into an integer's limit.
Step reduce_extreme_step(NodeReader& node, const char* op) {
  const bool is_max = std::string_view(op) == "max";
  return reduction_step(node, [=](const Reduction& reduce, const Tensor& x, NodeCall& io) {
    if (count_of(x) > 0) return reduce(op, x, io);
    const Tensor none = reduce("sum", cast(x, DType::kFloat32), io);
    return is_max && x.dtype() == DType::kBool ? none : none + (is_max ? -HUGE_VAL : HUGE_VAL);
  });
}

Step reduce_log_sum_step(NodeReader& node, const char* /*op*/) {
  return reduction_step(node, [](const Reduction& reduce, const Tensor& x, NodeCall& io) {
    return log(reduce("sum", as_floats(x), io));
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
    io.give(last ? scalar_of(x.size(axis_in(axis, x)) - 1, x) - index : index);
  };
}

Step cumulative_step(NodeReader& node, const char* op) {
  return [adds = std::string_view(op) == "cumsum", exclusive = node.flag("exclusive"),
          reverse = node.flag("reverse")](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const int axis = axis_in(io.integer(1), x);
    Tensor y = reverse ? flip(x, axis) : x;
    if (exclusive) {
      Shape before(x.rank());
      before[axis] = 1;
      const Tensor neutral = scalar(adds ? 0 : 1, x);
      y = slice_axis(pad(y, before, Shape(x.rank()), "constant", neutral), axis, 0, -1);
    }
    y = cast(adds ? cumsum(y, axis) : running_product(y, axis), x.dtype());
    io.give(reverse ? flip(y, axis) : y);
  };
}

}  // namespace opdock::onnx
