// Operators that copy elements into a new tensor.
#include "opdock/cpp/movement.hpp"

#include "core/ops/index_list.hpp"
#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/indexing.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

void infer_copy(Inference& call) {
  const DescView x = call.input(0);
  call.add_output(Desc::dense(
      x, call.has("layout") ? Layout::parse(call.string("layout"), x.rank()) : x.layout()));
}

void infer_concat(Inference& call) {
  Shape shape = copy_of(call.input(0).shape());
  const int axis = resolve_axis(call.integer("axis"), shape);
  for (int i = 1; i < call.input_count(); ++i) {
    const Ints other = call.input(i).shape();
    if (other.size() != shape.size()) {
      fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", other, ", but must have ",
           shape.size(), " axes, like operand 0, ", call.input(0).shape());
    }
    for (int at = 0; at < std::ssize(shape); ++at) {
      if (at != axis && other[at] != shape[at]) {
        fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", other, ", but axis ", at,
             " must be ", shape[at], ", as in operand 0, ", call.input(0).shape());
      }
    }
    shape[axis] = checked_sum(shape[axis], other[axis]);
  }
  call.canonicalize({"axis", axis});
  call.add_output(unify(call, Domain::kAll), shape);
}

void derive_concat(Derivation& call) {
  const int axis = resolve_axis(call.integer("axis"), call.output().shape());
  int64_t begin = 0;
  for (int i = 0; i < call.input_count(); ++i) {
    const int64_t end = begin + call.input(i).extent(axis);
    call.set(i, [&] { return slice_axis(call.upstream(), axis, begin, end); });
    begin = end;
  }
}

void infer_stack(Inference& call) {
  Shape shape = copy_of(call.input(0).shape());
  for (int i = 1; i < call.input_count(); ++i) {
    if (!std::ranges::equal(call.input(i).shape(), shape)) {
      fail(OD_INVALID_ARGUMENT, "sample ", i, " has shape ", call.input(i).shape(),
           ", but sample 0 has ", shape);
    }
  }
  const int axis = resolve_axis(call.integer("axis"), std::ssize(shape) + 1, shape);
  shape.insert(shape.begin() + axis, call.input_count());
  call.canonicalize({"axis", axis});
  call.add_output(unify(call, Domain::kAll), shape);
}

Results decompose_stack(const Signature& call, const Results& inputs) {
  Results parts;
  for (const Tensor& sample : inputs) parts.push_back(expand_dims(sample, call.integer("axis")));
  return {concat(parts, call.integer("axis"))};
}

void derive_stack(Derivation& call) {
  const int64_t axis = call.integer("axis");
  for (int i = 0; i < call.input_count(); ++i) {
    call.set(i, [&] { return squeeze(slice_axis(call.upstream(), axis, i, i + 1), axis); });
  }
}

void infer_gather(Inference& call) { call.add_output(call.input(0).dtype(), gathered_shape(call)); }

void derive_gather(Derivation& call) {
  const Tensor gradient = call.upstream();
  call.set(0, scatter(zeros_for(call.input(0), gradient), call.saved_input(1), gradient,
                      call.integer("axis"), "add"));
}

void infer_pad(Inference& call) {
  const DescView x = call.input(0);
  const Ints before = call.ints("before");
  const Ints after = call.ints("after");
  const std::string_view mode = call.string("mode");
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "wrap") {
    fail(OD_INVALID_ARGUMENT, "mode \"", mode, "\" is not constant, edge, reflect or wrap");
  }
  if (call.input(1).rank() != 0) {
    fail(OD_INVALID_ARGUMENT, "operand 1 has shape ", call.input(1).shape(),
         ", but must be a scalar");
  }
  Shape shape = copy_of(x.shape());
  const auto is_negative = [](int64_t width) { return width < 0; };
  if (before.size() != shape.size() || after.size() != shape.size() ||
      std::ranges::any_of(before, is_negative) || std::ranges::any_of(after, is_negative)) {
    fail(OD_INVALID_ARGUMENT, "before ", before, " and after ", after,
         " must each have a width of 0 or more for every axis of shape ", x.shape());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = checked_sum(shape[axis], checked_sum(before[axis], after[axis]));
    if (mode != "constant" && x.extent(axis) == 0 && shape[axis] > 0) {
      fail(OD_INVALID_ARGUMENT, "axis ", axis, " of shape ", x.shape(), " has nothing to repeat");
    }
  }
  call.set_decomposes(mode != "constant");
  call.cast_input(1, x.dtype());
  call.add_output(x.dtype(), shape);
}

// The index of an axis of `extent` that `index`, which may lie outside it, takes its value from.
int64_t padded_source(std::string_view mode, int64_t index, int64_t extent) {
  if (mode == "edge" || extent == 1) return std::clamp<int64_t>(index, 0, extent - 1);
  const int64_t period = mode == "wrap" ? extent : 2 * extent - 2;
  const int64_t phase = (index % period + period) % period;
  return phase < extent ? phase : period - phase;
}

Results decompose_pad(const Signature& call, const Results& inputs) {
  Tensor x = inputs[0];
  const std::string_view mode = call.string("mode");
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = call.ints("before")[axis];
    const int64_t after = call.ints("after")[axis];
    if (before == 0 && after == 0) continue;
    // On an axis that is longer than its borders, their indices count from its ends alike at any
    // size.
    const int64_t least = std::max(before, after) + 1;
    const int64_t extent = x.size(axis) / 2 >= least ? 2 * least : x.extent(axis);
    // Only the borders are gathered, so the indices are few however long the axis is.
    const auto border = [&](int64_t begin, int64_t end) {
      Shape sources = index_list(end - begin);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t source = padded_source(mode, i, extent);
        sources[i - begin] = source < least ? source : source - extent;
      }
      return gather(x, array(sources).to_device(x.device()), axis);
    };
    Results parts{x};
    if (before > 0) parts.insert(parts.begin(), border(-before, 0));
    if (after > 0) parts.push_back(border(extent, extent + after));
    x = concat(parts, axis);
  }
  return {x};
}

// Only for a constant; the other modes always decompose.
void derive_pad(Derivation& call) {
  const Ints before = call.ints("before");
  std::vector<Range> inside(before.size());
  for (int axis = 0; axis < std::ssize(inside); ++axis) {
    inside[axis] = {before[axis], before[axis] + call.input(0).extent(axis)};
  }
  call.set(0, [&] { return slice(call.upstream(), inside); });
  call.set(1, [&] {
    Tensor border = call.upstream();
    assign(border, inside, 0);
    return sum(border);
  });
}

}  // namespace

void add_movement(Registrar& registrar) {
  const AttributeDef axis{"axis", OD_INT, 0};
  add_operator(registrar, {.name = "copy",
                           .summary = "A dense copy, in the same layout or another",
                           .attributes = {{"layout", OD_STRING}},
                           .flags = OD_OP_MOVES_DATA,
                           .infer = infer_copy,
                           .gradient = pass_through,
                           .saves = {kSavesNothing}});
  add_operator(registrar, {.name = "concat",
                           .summary = "Joins tensors along an axis",
                           .max_inputs = OD_VARIADIC,
                           .attributes = {axis},
                           .flags = OD_OP_MOVES_DATA,
                           .infer = infer_concat,
                           .gradient = derive_concat,
                           .saves = {kSavesNothing}});
  add_operator(registrar, {.name = "stack",
                           .summary = "Joins tensors along a new axis",
                           .max_inputs = OD_VARIADIC,
                           .attributes = {axis},
                           .flags = OD_OP_MOVES_DATA | OD_OP_TRACES_SIZES,
                           .infer = infer_stack,
                           .decompose = decompose_stack,
                           .gradient = derive_stack,
                           .saves = {kSavesNothing}});
  add_operator(registrar, {.name = "gather",
                           .summary = "Takes the given indices of an axis",
                           .min_inputs = 2,
                           .attributes = {axis},
                           .flags = OD_OP_MOVES_DATA,
                           .infer = infer_gather,
                           .gradient = derive_gather,
                           .saves = {saves_input(1)}});
  add_operator(registrar, {.name = "pad",
                           .summary = "Adds elements before and after, along each axis",
                           .min_inputs = 2,
                           .attributes = {AttributeDef::required("before", OD_INTS),
                                          AttributeDef::required("after", OD_INTS),
                                          {"mode", OD_STRING, "constant"}},
                           .flags = OD_OP_MOVES_DATA | OD_OP_TRACES_SIZES,
                           .infer = infer_pad,
                           .decompose = decompose_pad,
                           .gradient = derive_pad,
                           .saves = {kSavesNothing}});
}

}  // namespace opdock::ops
