// Operators that work along some axes: reductions, softmax, running sums and sorting.
#include "onnx/export/rules.hpp"

namespace opdock::onnx::writer {
namespace {

// To ONNX, no axes would mean all.
Wire reduced(Draft& draft, const char* type, Wire x, const Shape& axes, int64_t keepdims = 1) {
  return axes.empty() ? x : draft.change(type, x, {draft.list(axes)}, {{"keepdims", keepdims}});
}

// Of equal keys, TopK takes the first first.
Wire order_of(Draft& draft, Wire keys, const Operation& op, int64_t descending) {
  const int64_t axis = op.integer("axis");
  return draft.apply_many("TopK", {keys.dtype, DType::kInt64}, {keys, draft.extent(keys, axis)},
                          {{"axis", axis}, {"largest", descending}})[1];
}

}  // namespace

Wires write_reduction(Draft& draft, const Operation& op) {
  return {reduced(draft, op.type, op.inputs[0], op.ints("axes"), op.flag("keepdims"))};
}

Wires write_extreme_index(Draft& draft, const Operation& op) {
  const Shape& axes = op.ints("axes");
  const auto along = [&](Wire x, int64_t axis, int64_t keepdims) {
    return draft.apply(op.type, DType::kInt64, {x}, {{"axis", axis}, {"keepdims", keepdims}});
  };
  if (axes.size() == 1) return {along(op.inputs[0], axes[0], op.flag("keepdims"))};

  // The axes become one, the last.
  Shape order;
  Shape merged;
  int64_t count = 1;
  for (int64_t axis = 0; axis < op.rank(); ++axis) {
    if (std::ranges::binary_search(axes, axis)) {
      count *= op.shapes[0][axis];
    } else {
      order.push_back(axis);
      merged.push_back(op.shapes[0][axis]);
    }
  }
  order.insert(order.end(), axes.begin(), axes.end());
  merged.push_back(count);
  const Wire lines = draft.reshape(draft.transpose(op.inputs[0], order), merged);
  const Wire indices = along(lines, std::ssize(merged) - 1, 0);
  return {op.flag("keepdims") != 0 ? draft.unsqueeze(indices, axes) : indices};
}

Wires write_softmax(Draft& draft, const Operation& op) {
  const Shape& axes = op.ints("axes");
  if (element_count(op.shapes[0]) == 0) return op.inputs;
  if (axes.size() == 1) return {draft.apply(op.type, op.inputs, {{"axis", axes[0]}})};
  const Wire x = op.inputs[0];
  const Wire shifted = draft.apply("Sub", {x, reduced(draft, "ReduceMax", x, axes)});
  const Wire weights = draft.apply("Exp", {shifted});
  const Wire total = reduced(draft, "ReduceSum", weights, axes);
  if (op.type == std::string_view("Softmax")) return {draft.apply("Div", {weights, total})};
  return {draft.apply("Sub", {shifted, draft.apply("Log", {total})})};
}

Wires write_cumsum(Draft& draft, const Operation& op) {
  const Wire axis = draft.constant(array(Shape{op.integer("axis")}, {}));
  return {draft.change("CumSum", op.inputs[0], {axis})};
}

// TopK has no place for NaN, so a second, stable pass moves those to the end.
Wires write_argsort(Draft& draft, const Operation& op) {
  const Wire x = op.inputs[0];
  if (!is_float(x.dtype)) return {order_of(draft, x, op, op.flag("descending"))};
  const auto permuted = [&](Wire values, Wire order) {
    return draft.change("GatherElements", values, {order}, {{"axis", op.integer("axis")}});
  };
  const Wire is_nan = draft.test("IsNaN", {x});
  const Wire keys = draft.where(is_nan, draft.number(0, x), x);
  const Wire order = order_of(draft, keys, op, op.flag("descending"));
  const Wire goes_last = permuted(draft.cast(is_nan, DType::kFloat32), order);
  return {permuted(order, order_of(draft, goes_last, op, 0))};
}

}  // namespace opdock::onnx::writer
