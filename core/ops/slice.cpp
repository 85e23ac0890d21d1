// Ranges of a tensor: reading them, mostly as views, and replacing them.
#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

// Along every axis: `count` indices from `begin`, `step` apart.
struct Ranges {
  explicit Ranges(const DescView& x)
      : begin(x.rank(), 0), count(copy_of(x.shape())), step(x.rank(), 1) {}

  // With NumPy's rules.
  void narrow(int axis, int64_t from, int64_t to, int64_t by) {
    if (by == 0) fail(OD_INVALID_ARGUMENT, "the step on axis ", axis, " is 0");
    const int64_t extent = count[axis];
    const auto bound = [&](int64_t index) {
      return std::clamp<int64_t>(index < 0 ? index + extent : index, by < 0 ? -1 : 0,
                                 by < 0 ? extent - 1 : extent);
    };
    const int64_t distance = by > 0 ? bound(to) - bound(from) : bound(from) - bound(to);
    count[axis] = distance <= 0 ? 0 : ceil_div(distance, std::abs(std::max(by, -INT64_MAX)));
    begin[axis] = count[axis] == 0 ? 0 : bound(from);
    step[axis] = count[axis] <= 1 ? 1 : by;
  }

  // A view must not have live elements of its base where its own padding would be.
  bool is_view_of(const DescView& x) const {
    if (x.is_opaque()) return false;
    if (std::ranges::find(count, 0) != count.end()) return true;
    return std::ranges::all_of(x.tiles(), [&](od_tile tile) {
      const int64_t block = x.block(tile.axis);
      const int64_t end = begin[tile.axis] + count[tile.axis];
      return step[tile.axis] == 1 && begin[tile.axis] % block == 0 &&
             (end % block == 0 || end == x.extent(tile.axis));
    });
  }

  void add_result(Inference& call, bool as_view) const {
    const DescView x = call.input(0);
    if (!as_view) return call.add_output(x.dtype(), count);
    Shape strides = copy_of(x.strides());
    int64_t offset = 0;
    for (int axis = 0; axis < x.rank(); ++axis) {
      offset += x.offset(axis, begin[axis]);
      strides[axis] *= step[axis];
    }
    od_desc view = *x.get();
    view.shape = count.data();
    if (x.rank() > 0) view.strides = strides.data();
    call.add_view(&view, offset);
  }

  void canonicalize(Inference& call) const {
    Shape axes(begin.size());
    Shape end(begin.size());
    for (size_t axis = 0; axis < begin.size(); ++axis) {
      axes[axis] = static_cast<int64_t>(axis);
      end[axis] = begin[axis] + count[axis] * step[axis];
    }
    call.canonicalize({"begin", begin});
    call.canonicalize({"end", end});
    call.canonicalize({"step", step});
    call.canonicalize({"axes", axes});
  }

  std::vector<Range> ranges() const {
    std::vector<Range> all(begin.size());
    for (size_t axis = 0; axis < all.size(); ++axis) {
      const int64_t end = begin[axis] + count[axis] * step[axis];
      all[axis] = {begin[axis], end < 0 ? std::nullopt : std::optional(end), step[axis]};
    }
    return all;
  }

  // The gradient of `x`, from that of this part of it.
  Tensor embed(const Tensor& gradient, const DescView& x) const {
    const bool is_box = std::ranges::count(step, 1) == x.rank();
    if (std::ranges::equal(count, x.shape())) return is_box ? gradient : slice(gradient, ranges());
    if (is_box && gradient.desc().layout() == gradient_layout(x)) {
      Shape after = copy_of(x.shape());
      for (int axis = 0; axis < x.rank(); ++axis) after[axis] -= begin[axis] + count[axis];
      return pad(gradient, begin, after);
    }
    Tensor whole = zeros_for(x, gradient);
    assign(whole, ranges(), gradient);
    return whole;
  }

  Shape begin, count, step;
};

Ranges select(const Signature& call, Ints end) {
  const DescView x = call.input(0);
  const Ints begin = call.ints("begin");
  const bool has_step = call.has("step");
  const bool has_axes = call.has("axes");
  const Ints step = has_step ? call.ints("step") : begin;
  const Shape axes = has_axes ? resolve_axes(call.ints("axes"), x.rank(), x.shape()) : Shape();
  if (end.size() != begin.size() || step.size() != begin.size() ||
      (has_axes && axes.size() != begin.size())) {
    fail(OD_INVALID_ARGUMENT, "begin, end, step and axes must have the same length");
  }
  if (std::ssize(begin) > x.rank()) {
    fail(OD_OUT_OF_RANGE, "there are ", begin.size(), " ranges, but the shape is ", x.shape());
  }
  Ranges kept(x);
  for (size_t i = 0; i < begin.size(); ++i) {
    kept.narrow(static_cast<int>(has_axes ? axes[i] : i), begin[i], end[i], has_step ? step[i] : 1);
  }
  return kept;
}

// From attributes that are canonical, where an end below 0 lies before the first element.
Ranges select_canonical(const Signature& call) {
  Shape end = copy_of(call.ints("end"));
  std::ranges::replace_if(
      end, [](int64_t index) { return index < 0; }, INT64_MIN);
  return select(call, end);
}

void infer_slice(Inference& call) {
  const Ranges kept = select(call, call.ints("end"));
  const bool is_view = kept.is_view_of(call.input(0));
  if (!is_view) kept.canonicalize(call);
  kept.add_result(call, is_view);
}

// Only a slice that copies has canonical attributes, so the result's shape stands in for `end`.
void derive_slice(Derivation& call) {
  Shape farthest(call.ints("begin").size(), INT64_MAX);
  for (size_t i = 0; call.has("step") && i < farthest.size(); ++i) {
    if (call.ints("step")[i] < 0) farthest[i] = INT64_MIN;
  }
  Ranges kept = select(call, farthest);
  kept.count = copy_of(call.output().shape());
  for (size_t axis = 0; axis < kept.count.size(); ++axis) {
    if (kept.count[axis] <= 1) kept.step[axis] = 1;
  }
  call.set(0, kept.embed(call.upstream(), call.input(0)));
}

void infer_slice_update(Inference& call) {
  const DescView x = call.input(0);
  const Ranges kept = select(call, call.ints("end"));
  if (!broadcasts_to(call.input(1).shape(), kept.count)) {
    fail(OD_INVALID_ARGUMENT, "operand 1 has shape ", call.input(1).shape(),
         ", which does not broadcast to the slice's, ", kept.count);
  }
  kept.canonicalize(call);
  call.cast_input(1, x.dtype());
  call.add_output(x.dtype(), x.shape());
}

// Operand 0 gets the rest of the upstream gradient, which the backward pass clears in place.
void derive_slice_update(Derivation& call) {
  call.set(1, [&] { return slice(call.upstream(), select_canonical(call).ranges()); });
}

void infer_slice_axis(Inference& call) {
  const DescView x = call.input(0);
  const int axis = resolve_axis(call.integer("axis"), x.shape());
  const int64_t extent = x.extent(axis);
  const int64_t begin = call.integer("begin");
  const int64_t end = call.has("end") ? call.integer("end") : extent;
  const int64_t first = begin < 0 ? begin + extent : begin;
  const int64_t last = end < 0 ? end + extent : end;
  if (first < 0 || first > last || last > extent) {
    fail(OD_OUT_OF_RANGE, "the range ", begin, ':', call.has("end") ? text(end) : "",
         " does not fit axis ", axis, " of shape ", x.shape(), "; bounds must be in order, from ",
         -extent, " to ", extent);
  }
  Ranges kept(x);
  kept.narrow(axis, first, last, 1);
  kept.add_result(call, kept.is_view_of(x));
}

// The check holds a trace to the sizes that the shape rule accepts.
Results decompose_slice_axis(const Signature& call, const Results& inputs) {
  const auto axis = static_cast<int>(call.integer("axis"));
  const int64_t begin = call.integer("begin");
  const Size extent = inputs[0].size(axis);
  const Size first = begin < 0 ? extent + begin : begin;
  const int64_t end = call.has("end") ? call.integer("end") : INT64_MAX;
  const Size last = !call.has("end") ? extent : end < 0 ? extent + end : end;
  if (first < 0 || first > last || last > extent) fail(OD_OUT_OF_RANGE, "the range does not fit");
  return {slice(inputs[0], axis, {begin, end})};
}

void derive_slice_axis(Derivation& call) {
  const DescView x = call.input(0);
  Ranges kept(x);
  kept.narrow(resolve_axis(call.integer("axis"), x.shape()), call.integer("begin"),
              call.has("end") ? call.integer("end") : INT64_MAX, 1);
  call.set(0, kept.embed(call.upstream(), x));
}

void infer_split(Inference& call) {
  const DescView x = call.input(0);
  const int axis = resolve_axis(call.integer("axis"), x.shape());
  const Ints sizes = call.ints("sizes");
  if (sizes.empty() || std::ranges::min(sizes) < 0 ||
      std::accumulate(sizes.begin(), sizes.end(), int64_t{0}, checked_sum) != x.extent(axis)) {
    fail(OD_INVALID_ARGUMENT, "sizes ", sizes, " must not be negative, and must add up to axis ",
         axis, " of shape ", x.shape());
  }
  std::vector<Ranges> parts(sizes.size(), Ranges(x));
  int64_t begin = 0;
  bool are_views = true;
  for (size_t i = 0; i < sizes.size(); begin += sizes[i++]) {
    parts[i].narrow(axis, begin, begin + sizes[i], 1);
    are_views = are_views && parts[i].is_view_of(x);
  }
  for (const Ranges& part : parts) part.add_result(call, are_views);
}

Results decompose_split(const Signature& call, const Results& inputs) {
  inputs[0].extent(static_cast<int>(call.integer("axis")));  // which the sizes add up to
  Results parts;
  int64_t begin = 0;
  for (const int64_t size : call.ints("sizes")) {
    parts.push_back(slice(inputs[0], call.integer("axis"), {begin, begin + size}));
    begin += size;
  }
  return parts;
}

void derive_split(Derivation& call) {
  const DescView x = call.input(0);
  const int axis = resolve_axis(call.integer("axis"), x.shape());
  const Ints sizes = call.ints("sizes");
  Results parts(sizes.size());
  for (int i = 0; i < std::ssize(parts); ++i) parts[i] = call.upstream(i);
  const auto is_given = [](const Tensor& part) { return static_cast<bool>(part); };
  const Tensor given = *std::ranges::find_if(parts, is_given);
  const bool is_alone = std::ranges::count_if(parts, is_given) == 1;

  // A concat takes the layout of its largest operand.
  const Tensor& largest = parts[std::ranges::max_element(sizes) - sizes.begin()];
  if (!is_alone && largest && largest.desc().layout() == gradient_layout(x)) {
    for (int i = 0; i < std::ssize(parts); ++i) {
      if (!parts[i]) parts[i] = broadcast_to(scalar(0, given), call.output(i).shape());
    }
    return call.set(0, concat(parts, axis));
  }
  Tensor whole = is_alone ? Tensor() : zeros_for(x, given);
  int64_t begin = 0;
  for (size_t i = 0; i < parts.size(); begin += sizes[i++]) {
    if (!parts[i]) continue;
    Ranges kept(x);
    kept.narrow(axis, begin, begin + sizes[i], 1);
    if (is_alone) return call.set(0, kept.embed(given, x));
    assign(whole, kept.ranges(), parts[i]);
  }
  call.set(0, std::move(whole));
}

}  // namespace

void add_slices(Registrar& registrar) {
  const std::vector<AttributeDef> ranges{AttributeDef::required("begin", OD_INTS),
                                         AttributeDef::required("end", OD_INTS),
                                         {"step", OD_INTS},
                                         {"axes", OD_INTS}};
  add_operator(registrar, {.name = "slice",
                           .summary = "A range along each of some axes; bounds are clamped",
                           .attributes = ranges,
                           .flags = OD_OP_VIEW | OD_OP_MOVES_DATA,
                           .infer = infer_slice,
                           .gradient = derive_slice,
                           .saves = {kSavesNothing}});
  add_operator(registrar, {.name = "slice_update",
                           .summary = "x with a slice replaced by a value",
                           .min_inputs = 2,
                           .attributes = ranges,
                           .flags = OD_OP_MOVES_DATA,
                           .infer = infer_slice_update,
                           .gradient = derive_slice_update,
                           .saves = {kSavesNothing}});
  add_operator(registrar, {.name = "slice_axis",
                           .summary = "A range along one axis; bounds must lie within it",
                           .attributes = {AttributeDef::required("axis", OD_INT),
                                          AttributeDef::required("begin", OD_INT),
                                          {"end", OD_INT}},
                           .flags = OD_OP_VIEW | OD_OP_TRACES_SIZES,
                           .infer = infer_slice_axis,
                           .decompose = decompose_slice_axis,
                           .gradient = derive_slice_axis,
                           .saves = {kSavesNothing}});
  add_operator(registrar,
               {.name = "split",
                .summary = "Consecutive parts of an axis",
                .attributes = {AttributeDef::required("sizes", OD_INTS), {"axis", OD_INT, 0}},
                .flags = OD_OP_VIEW | OD_OP_TRACES_SIZES,
                .infer = infer_split,
                .decompose = decompose_split,
                .gradient = derive_split,
                .saves = {kSavesNothing}});
}

}  // namespace opdock::ops
