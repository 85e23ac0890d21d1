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
Sizes even_sizes(const Size& extent, int64_t parts, bool last_may_be_short) {
  Sizes sizes(parts, (extent + (parts - 1)) / parts);
  sizes.back() = extent - (parts - 1) * sizes.front();
  if (sizes.back() < 0 || (!last_may_be_short && sizes.back() != sizes.front())) {
    fail(OD_INVALID_ARGUMENT, "an axis of ", extent.example, " does not split into ", parts,
         " parts");
  }
  return sizes;
}

// As one call where it can be, because the gradient of that is one concat.
std::vector<Tensor> split_at(const Tensor& x, const Sizes& sizes, int axis) {
  const Size total = std::accumulate(sizes.begin(), sizes.end(), Size());
  const auto is_negative = [](const Size& size) { return size < 0; };
  if (std::ranges::none_of(sizes, &Size::is_traced) || total != x.size(axis) ||
      std::ranges::any_of(sizes, is_negative)) {
    return split(x, values_of(sizes), axis);
  }
  std::vector<Tensor> parts;
  for (Size begin; const Size& size : sizes) {
    parts.push_back(slice_between(x, axis, begin, begin + size));
    begin = begin + size;
  }
  return parts;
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
        Sizes sizes = io.sizes(1);
        if (sizes.empty()) sizes = even_sizes(x.size(axis_in(axis, x)), parts, uneven);
        if (std::ssize(sizes) != parts) {
          fail(OD_INVALID_ARGUMENT, "sizes ", examples_of(sizes), " do not go with ", parts,
               " outputs");
        }
        std::vector<Tensor> results = split_at(x, sizes, axis_in(axis, x));
        for (size_t i = 0; i < results.size(); ++i) io.give(std::move(results[i]), i);
      };
}

Step slice_step(NodeReader& node, const char* op) {
  node.promote("starts", AttributeType::kInts, 1, 10);
  node.promote("ends", AttributeType::kInts, 2, 10);
  node.promote("axes", AttributeType::kInts, 3, 10);
  return [op](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    Sizes starts = io.sizes(1);
    const Sizes& ends = io.sizes(2);
    const std::optional<Ints> axes = optional_ints(io, 3);
    const std::optional<Ints> steps = optional_ints(io, 4);
    const auto check_length = [&](Ints list) {
      if (list.size() == starts.size()) return;
      fail(OD_INVALID_ARGUMENT, "its lists ", examples_of(starts), " and ", list,
           " differ in length");
    };
    if (ends.size() != starts.size()) check_length(examples_of(ends));
    if (axes) check_length(*axes);
    if (steps) check_length(*steps);
    // Going backward from before the first element, ONNX takes that element and NumPy nothing.
    for (size_t i = 0; steps && i < starts.size(); ++i) {
      if ((*steps)[i] > 0) continue;
      const int axis = axis_in(axes ? (*axes)[i] : static_cast<int64_t>(i), x);
      starts[i] = maximum(starts[i], -x.size(axis));
    }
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
    const Size extent = x.size(axis_in(axis, x));
    const Size index = known->values[0];
    if (index < -extent || index >= extent) {
      fail(OD_OUT_OF_RANGE, "index ", index.example, " is outside axis ", axis, " of shape ",
           x.shape());
    }
    const Size begin = index + less(index, 0) * extent;
    const Tensor picked = slice_between(x, axis, begin, begin + 1);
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
    const Sizes& pads = io.sizes(1);
    const Shape all = axes_from(0, x);
    const Ints axes = io.has(3) ? io.ints(3) : all;
    if (pads.size() != 2 * axes.size()) {
      fail(OD_INVALID_ARGUMENT, "pads ", examples_of(pads),
           " must have two entries for each of axes ", axes);
    }
    Sizes before(all.size());
    Sizes after(all.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      const int axis = axis_in(axes[i], x);
      const Size head = pads[i];
      const Size tail = pads[axes.size() + i];
      before[axis] = maximum(head, 0);
      after[axis] = maximum(tail, 0);
      if (head >= 0 && tail >= 0) continue;
      // A negative width crops.
      const Size extent = x.size(axis);
      if (head < -extent || tail < -extent - minimum(head, 0)) {
        fail(OD_INVALID_ARGUMENT, "pads ", examples_of(pads), " crop more than the ",
             extent.example, " of axis ", axis);
      }
      x = slice_between(x, axis, before[axis] - head, extent + tail - after[axis]);
    }
    const auto adds_nothing = [](const Size& width) { return !width.is_traced() && width <= 0; };
    if (std::ranges::all_of(pads, adds_nothing)) return io.give(x);
    const Tensor value = io.has(2) ? cast(reshape(io.tensor(2), {}), x.dtype()) : scalar(false, x);
    io.give(
        call("pad", {x, value}, {{"before", before}, {"after", after}, {"mode", mode.c_str()}}));
  };
}

}  // namespace opdock::onnx
