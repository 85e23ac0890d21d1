// Views, and operators that select, join or replace elements.
#include <numeric>

#include "onnx/export/rules.hpp"

namespace opdock::onnx::writer {
namespace {

Shape from_the_start(Shape axes, size_t rank) {
  for (int64_t& axis : axes) axis += axis < 0 ? static_cast<int64_t>(rank) : 0;
  return axes;
}

Shape counting(size_t count) {
  Shape values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// `updates` has the rank of `x`, and one index along `axis` for each of `indices`. Unlike
// ScatterND, ScatterElements takes repeated indices in order.
Wire scattered(Draft& draft, Wire x, int64_t axis, Wire indices, Wire updates, const Shape& shape,
               const std::string& reduction) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return draft.apply("ScatterElements",
                     {x, draft.expand(draft.reshape(indices, line), shape), updates},
                     {{"axis", axis}, {"reduction", reduction}});
}

// Replaces a slice one axis at a time, by taking out the range of each and putting it back.
class SliceUpdate {
 public:
  SliceUpdate(Draft& draft, const Operation& op)
      : draft_(draft), op_(op), begin_(op.ints("begin")), step_(op.ints("step")) {
    for (size_t axis = 0; axis < begin_.size(); ++axis)
      counts_.push_back((op.ints("end")[axis] - begin_[axis]) / step_[axis]);
    for (int64_t axis = 0; axis < op.rank(); ++axis) {
      if (counts_[axis] != op.shapes[0][axis] || step_[axis] != 1) axes_.push_back(axis);
    }
  }

  Wire result() const {
    return element_count(counts_) == 0 ? op_.inputs[0] : updated(op_.inputs[0], op_.shapes[0], 0);
  }

 private:
  Wire updated(Wire x, Shape shape, size_t done) const {
    if (done == axes_.size())
      return op_.shapes[1] == counts_ ? op_.inputs[1] : draft_.expand(op_.inputs[1], counts_);
    const int64_t axis = axes_[done];
    const int64_t begin = begin_[axis];
    const int64_t step = step_[axis];
    const int64_t end = begin + counts_[axis] * step;
    const int64_t extent = std::exchange(shape[axis], counts_[axis]);
    const bool is_last = done + 1 == axes_.size();
    const Wire old = is_last ? x : draft_.slice(x, axis, begin, end < 0 ? INT64_MIN : end, step);
    const Wire part = updated(old, shape, done + 1);
    if (step != 1) {
      Shape indices = counting(counts_[axis]);
      for (int64_t& index : indices) index = begin + index * step;
      return scattered(draft_, x, axis, draft_.list(indices), part, shape, "none");
    }
    Wires parts;
    if (begin > 0) parts.push_back(draft_.slice(x, axis, 0, begin));
    parts.push_back(part);
    if (end < extent) parts.push_back(draft_.slice(x, axis, end, INT64_MAX));
    return draft_.apply("Concat", parts, {{"axis", axis}});
  }

  Draft& draft_;
  const Operation& op_;
  Shape begin_, step_, counts_;
  Shape axes_;  // those that the slice does not span
};

}  // namespace

Wires write_transpose(Draft& draft, const Operation& op) {
  Shape axes = counting(op.rank());
  std::ranges::reverse(axes);
  if (op.has("axes")) axes = from_the_start(op.ints("axes"), op.rank());
  return {draft.transpose(op.inputs[0], axes)};
}

Wires write_expand_dims(Draft& draft, const Operation& op) {
  return {
      draft.unsqueeze(op.inputs[0], from_the_start(op.ints("axes"), op.result_shapes[0].size()))};
}

Wires write_squeeze(Draft& draft, const Operation& op) {
  Shape axes = counting(op.rank());
  std::erase_if(axes, [&](int64_t axis) { return op.shapes[0][axis] != 1; });
  if (op.has("axes")) axes = from_the_start(op.ints("axes"), op.rank());
  return {draft.squeeze(op.inputs[0], axes)};
}

Wires write_broadcast_to(Draft& draft, const Operation& op) {
  return {draft.change("Expand", op.inputs[0], {op.list(draft, "shape")})};
}

Wires write_reshape(Draft& draft, const Operation& op) {
  if (op.is_traced("shape"))
    return {draft.change("Reshape", op.inputs[0], {op.list(draft, "shape")}, {{"allowzero", 1}})};
  const bool is_empty = element_count(op.result_shapes[0]) == 0;
  return {draft.reshape(op.inputs[0], is_empty ? op.result_shapes[0] : op.ints("shape"))};
}

Wires write_slice(Draft& draft, const Operation& op) {
  Shape begin = op.ints("begin");
  Shape end = op.ints("end");
  Shape step = op.has("step") ? op.ints("step") : Shape(begin.size(), 1);
  const Shape axes =
      op.has("axes") ? from_the_start(op.ints("axes"), op.rank()) : counting(begin.size());
  if (axes.empty()) return op.inputs;
  if (std::ranges::min(step) > 0) {
    return {draft.change(
        "Slice", op.inputs[0],
        {op.list(draft, "begin"), op.list(draft, "end"), draft.list(axes), draft.list(step)})};
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    // Going backward, ONNX and NumPy differ on which ranges are empty.
    if (step[i] < 0 && op.result_shapes[0][axes[i]] == 0) {
      begin[i] = end[i] = 0;
      step[i] = 1;
    }
  }
  return {draft.change("Slice", op.inputs[0],
                       {draft.list(begin), draft.list(end), draft.list(axes), draft.list(step)})};
}

Wires write_split(Draft& draft, const Operation& op) {
  const Wire x = op.inputs[0];
  return draft.apply_many("Split", std::vector(op.result_shapes.size(), x.dtype),
                          {x, op.list(draft, "sizes")}, {{"axis", op.integer("axis")}});
}

Wires write_concat(Draft& draft, const Operation& op) {
  return {draft.apply("Concat", op.inputs, {{"axis", op.integer("axis")}})};
}

Wires write_gather(Draft& draft, const Operation& op) {
  return {draft.change("Gather", op.inputs[0], {op.inputs[1]}, {{"axis", op.integer("axis")}})};
}

Wires write_unfold(Draft& draft, const Operation& op) {
  const int64_t axis = op.integer("axis");
  const Wire count = draft.list({op.result_shapes[0][axis]});
  const Wire starts = draft.apply("Mul", {draft.counting(count), draft.list({op.integer("step")})});
  const Wire indices = draft.apply(
      "Add", {draft.reshape(starts, {-1, 1}), draft.counting(draft.list({op.integer("size")}))});
  Shape order = counting(op.rank() + 1);
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  const Wire windows = draft.change("Gather", op.inputs[0], {indices}, {{"axis", axis}});
  return {draft.apply("Transpose", {windows}, {{"perm", order}})};
}

// GatherElements does not broadcast.
Wires write_take_along_axis(Draft& draft, const Operation& op) {
  const int64_t axis = op.integer("axis");
  Shape lines = op.result_shapes[0];
  const Wire indices = draft.expand(draft.cast(op.inputs[1], DType::kInt64), lines);
  lines[axis] = op.shapes[0][axis];
  return {draft.change("GatherElements", draft.expand(op.inputs[0], lines), {indices},
                       {{"axis", axis}})};
}

// The modes other than constant have been decomposed.
Wires write_pad(Draft& draft, const Operation& op) {
  Shape widths = op.ints("before");
  if (widths.empty()) return {op.inputs[0]};
  widths.insert(widths.end(), op.ints("after").begin(), op.ints("after").end());
  const Wire pads = op.traced.empty()
                        ? draft.list(widths)
                        : draft.join({op.list(draft, "before"), op.list(draft, "after")});
  return {draft.change("Pad", op.inputs[0], {pads, op.inputs[1]})};
}

Wires write_integers(Draft& draft, const Operation& op) { return {op.list(draft, "values")}; }

// Range would add up rounding errors.
Wires write_arange(Draft& draft, const Operation& op) {
  const DType wide = is_float(op.inputs[0].dtype) ? DType::kFloat64 : DType::kInt64;
  const Wire counting = draft.cast(draft.counting(op.list(draft, "count")), wide);
  const Wire steps = draft.apply("Mul", {counting, draft.cast(op.inputs[1], wide)});
  return {draft.apply("Add", {steps, draft.cast(op.inputs[0], wide)})};
}

Wires write_slice_update(Draft& draft, const Operation& op) {
  return {SliceUpdate(draft, op).result()};
}

Wires write_scatter(Draft& draft, const Operation& op) {
  const int64_t axis = op.integer("axis");
  const Shape& picks = op.shapes[1];
  Shape flat = op.shapes[0];
  flat[axis] = element_count(picks);
  Shape gathered = op.shapes[0];
  gathered.insert(gathered.erase(gathered.begin() + axis), picks.begin(), picks.end());
  const Wire updates = draft.reshape(draft.expand(op.inputs[2], gathered), flat);
  const std::string& reduction = op.attribute("reduction").string();
  return {scattered(draft, op.inputs[0], axis, op.inputs[1], updates, flat,
                    reduction == "multiply" ? "mul" : reduction)};
}

}  // namespace opdock::onnx::writer
