// Operators that find indices, or pick elements by them.
#include "onnx/ops/parts.hpp"

namespace opdock::onnx {

// Its results are always sorted, which `sorted` = 0 allows too.
Step top_k_step(NodeReader& node, const char* /*op*/) {
  node.accept("sorted", AttributeType::kInt);
  const auto stated = node.opset() < 10 ? std::optional(node.required_integer("k")) : std::nullopt;
  if (node.input_count() != (stated ? 1 : 2)) {
    fail(OD_BAD_FILE, "it has ", node.input_count(), " inputs, but takes ", stated ? 1 : 2);
  }
  return [stated, axis = node.integer("axis").value_or(-1),
          largest = node.flag("largest", true)](NodeCall& io) {
    TopK best = topk(io.tensor(0), stated ? *stated : io.size(1), axis, largest);
    io.give(std::move(best.values));
    io.give(std::move(best.indices), 1);
  };
}

Step one_hot_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis").value_or(-1), wraps = node.opset() >= 11](NodeCall& io) {
    const auto depth = cast(io.tensor(1), DType::kInt64).item<int64_t>();
    const Tensor& values = io.tensor(2);
    if (depth < 1 || values.shape() != Shape{2}) {
      fail(OD_INVALID_ARGUMENT, "it needs a positive depth and two values, but has ", depth,
           " and shape ", values.shape());
    }
    Tensor indices = expand_dims(cast(io.tensor(0), DType::kInt64), axis);
    if (wraps) indices = where(indices < 0, indices + depth, indices);
    const Tensor places = along(counting(indices, depth), axis_in(axis, indices), indices.rank());
    io.give_as(io.dtype(2), where(equal(indices, places), slice_axis(values, 0, 1),
                                  slice_axis(values, 0, 0, 1)));
  };
}

Step nonzero_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    io.give(x.rank() > 0 ? nonzero(x) : slice_axis(nonzero(reshape(x, {1})), 0, 0, 0));
  };
}

Step compress_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis")](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Tensor kept = squeeze(nonzero(ranked(io, 1, 1, 1)), 0);
    io.give(axis ? gather(x, kept, *axis) : gather(reshape(x, Sizes{count_of(x)}), kept));
  };
}

Step reverse_sequence_step(NodeReader& node, const char* /*op*/) {
  const int64_t time = node.integer("time_axis").value_or(0);
  const int64_t batch = node.integer("batch_axis").value_or(1);
  if ((time != 0 && time != 1) || batch != 1 - time) {
    fail(OD_BAD_FILE, "its axes are ", time, " and ", batch, ", but must be 0 and 1");
  }
  return [time = static_cast<int>(time)](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 2);
    const Tensor steps = along(counting(x, x.size(time)), time, 2);
    const Tensor lengths = along(io.tensor(1), 1 - time, 2);
    const Tensor samples = along(counting(x, x.size(1 - time)), 1 - time, 2);
    io.give(index(x, {where(steps < lengths, lengths - 1 - steps, steps), samples},
                  Shape{time, 1 - time}));
  };
}

Step unique_step(NodeReader& node, const char* /*op*/) {
  return [stated = node.integer("axis"), sorted = node.flag("sorted", true)](NodeCall& io) {
    const Tensor x = stated ? io.tensor(0) : reshape(io.tensor(0), {io.tensor(0).elements()});
    const int axis = axis_in(stated.value_or(0), x);
    const int64_t count = x.extent(axis);
    const int64_t width = count > 0 ? x.elements() / count : 0;
    const Tensor rows = reshape(move_axis(x, axis, 0), {count, width});
    // Stable sorts, from the last column to the first, put the rows in dictionary order.
    Tensor order = counting(x, count);
    for (int64_t i = width; i > 0; --i) {
      order = gather(order, argsort(gather(squeeze(slice_axis(rows, 1, i - 1, i), 1), order)));
    }
    const Tensor ordered = gather(rows, order);
    const Tensor is_new =
        logical_or(any(not_equal(ordered, roll(ordered, 1, 0)), 1), equal(counting(x, count), 0));
    const Tensor starts = squeeze(nonzero(is_new), 0);
    const Tensor bounds = pad(starts, {0}, {1}, "constant", scalar(count, starts));
    Tensor firsts = gather(order, starts);
    Tensor groups = scatter(order, order, cumsum(is_new) - 1);
    Tensor counts = slice_axis(bounds, 0, 1) - starts;
    if (!sorted) {
      const Tensor turns = argsort(firsts);
      firsts = gather(firsts, turns);
      groups = gather(argsort(turns), groups);
      counts = gather(counts, turns);
    }
    io.give(gather(x, firsts, axis));
    io.give(firsts, 1);
    io.give(groups, 2);
    io.give(counts, 3);
  };
}

}  // namespace opdock::onnx
