// Operators that select and join elements.
#include "onnx/errors.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/lattice.hpp"

namespace opdock::onnx {
namespace {

std::optional<Ints> optional_ints(NodeCall& io, size_t input) {
  return io.has(input) ? std::optional(io.ints(input)) : std::nullopt;
}

// All parts but the last have the same size.
Shape even_sizes(int64_t extent, int64_t parts, bool last_may_be_short) {
  Shape sizes(parts, ceil_div(extent, parts));
  sizes.back() = extent - (parts - 1) * sizes.front();
  if (sizes.back() < 0 || (sizes.back() != sizes.front() && !last_may_be_short)) {
    fail(OD_INVALID_ARGUMENT, "an axis of ", extent, " does not split into ", parts, " parts");
  }
  return sizes;
}

}  // namespace

Step concat_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.required_integer("axis")](NodeCall& io) {
    std::vector<Tensor> parts(io.input_count());
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = io.take(i);
    io.give(parts.size() == 1 ? parts[0] : concat(parts, axis));
  };
}

Step split_step(NodeReader& node, const char* /*op*/) {
  node.promote("split", AttributeType::kInts, 1, 13);
  const auto parts = static_cast<int64_t>(node.output_count());
  const std::optional<int64_t> stated = node.integer("num_outputs");
  if (stated && *stated != parts) {
    fail(OD_BAD_FILE, "attribute \"num_outputs\" is ", *stated, ", but it has ", parts);
  }
  return
      [parts, uneven = stated.has_value(), axis = node.integer("axis").value_or(0)](NodeCall& io) {
        const Tensor& x = io.tensor(0);
        const Ints given = io.ints(1);
        if (!given.empty() && std::ssize(given) != parts) {
          fail(OD_INVALID_ARGUMENT, "sizes ", given, " do not go with ", parts, " outputs");
        }
        std::vector<Tensor> results =
            given.empty() ? split(x, even_sizes(x.extent(axis_in(axis, x)), parts, uneven), axis)
                          : split(x, given, axis);
        for (size_t i = 0; i < results.size(); ++i) io.give(std::move(results[i]), i);
      };
}

Step slice_step(NodeReader& node, const char* op) {
  node.promote("starts", AttributeType::kInts, 1, 10);
  node.promote("ends", AttributeType::kInts, 2, 10);
  node.promote("axes", AttributeType::kInts, 3, 10);
  return [op](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    Ints starts = io.ints(1);
    const Ints ends = io.ints(2);
    const std::optional<Ints> axes = optional_ints(io, 3);
    const std::optional<Ints> steps = optional_ints(io, 4);
    for (const Ints list : {ends, axes.value_or(starts), steps.value_or(starts)}) {
      if (list.size() != starts.size()) {
        fail(OD_INVALID_ARGUMENT, "its lists ", starts, " and ", list, " differ in length");
      }
    }
    // Going backward from before the first element, ONNX takes that element and NumPy nothing.
    Shape clamped;
    for (size_t i = 0; steps && i < starts.size(); ++i) {
      if ((*steps)[i] > 0) continue;
      if (clamped.empty()) clamped.assign(starts.begin(), starts.end());
      const int axis = axis_in(axes ? (*axes)[i] : static_cast<int64_t>(i), x);
      clamped[i] = std::max(clamped[i], -x.extent(axis));
    }
    if (!clamped.empty()) starts = clamped;
    io.give(call(op, {x}, {{"begin", starts}, {"end", ends}, {"step", steps}, {"axes", axes}}));
  };
}

Step gather_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis").value_or(0),
          lattice = Lattice::of(node.constant(1))](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    if (Tensor windows = lattice ? gather_lattice(x, *lattice, axis_in(axis, x)) : Tensor()) {
      return io.give(std::move(windows));
    }
    const std::optional<Small>& known = io.datum(1).small;
    if (!known || known->values.size() != 1) return io.give(gather(x, io.tensor(1), axis));
    // One index that the host knows makes a view.
    const int64_t extent = x.extent(axis_in(axis, x));
    const int64_t index = known->values[0];
    if (index < -extent || index >= extent) {
      fail(OD_OUT_OF_RANGE, "index ", index, " is outside axis ", axis, " of shape ", x.shape());
    }
    const int64_t begin = index < 0 ? index + extent : index;
    const Tensor picked = slice_axis(x, axis, begin, begin + 1);
    io.give(known->is_scalar ? squeeze(picked, axis) : picked);
  };
}

Step pad_step(NodeReader& node, const char* /*op*/) {
  node.promote("pads", AttributeType::kInts, 1, 11);
  node.promote("value", AttributeType::kFloat, 2, 11);
  const std::string mode(node.string("mode").value_or("constant"));
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "wrap") {
    fail(OD_UNSUPPORTED, "attribute \"mode\" has the unknown value ", quote(mode));
  }
  return [mode](NodeCall& io) {
    Tensor x = io.take(0);
    const Ints pads = io.ints(1);
    const Shape all = axes_from(0, x);
    const Ints axes = io.has(3) ? io.ints(3) : all;
    if (pads.size() != 2 * axes.size()) {
      fail(OD_INVALID_ARGUMENT, "pads ", pads, " must have two entries for each of axes ", axes);
    }
    Shape before(all.size());
    Shape after(all.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      const int axis = axis_in(axes[i], x);
      const int64_t head = pads[i];
      const int64_t tail = pads[axes.size() + i];
      before[axis] = std::max<int64_t>(head, 0);
      after[axis] = std::max<int64_t>(tail, 0);
      if (head >= 0 && tail >= 0) continue;
      // A negative width crops.
      const int64_t extent = x.extent(axis);
      if (head < -extent || tail < -extent - std::min<int64_t>(head, 0)) {
        fail(OD_INVALID_ARGUMENT, "pads ", pads, " crop more than the ", extent, " of axis ", axis);
      }
      x = slice_axis(x, axis, before[axis] - head, extent + tail - after[axis]);
    }
    if (std::ranges::all_of(pads, [](int64_t width) { return width <= 0; })) return io.give(x);
    const Tensor value = io.has(2) ? cast(reshape(io.tensor(2), {}), x.dtype()) : Tensor();
    io.give(pad(x, before, after, mode.c_str(), value));
  };
}

}  // namespace opdock::onnx
