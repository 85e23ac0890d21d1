// Regular patterns: lists, ranges, mirrors, rotations, repeats and triangles. All decompose.
#include "core/ops/index_list.hpp"
#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/indexing.hpp"

namespace opdock::ops {
namespace {

void infer_arange(Inference& call) {
  if (call.input(0).rank() != 0 || call.input(1).rank() != 0) {
    fail(OD_INVALID_ARGUMENT, "the start and the step must be scalars, but have shapes ",
         call.input(0).shape(), " and ", call.input(1).shape());
  }
  const int64_t count = call.integer("count");
  if (count < 0) fail(OD_INVALID_ARGUMENT, "the count is ", count, ", but must be 0 or more");
  call.add_output(unify(call, Domain::kNumbers), Shape{count});
}

Results decompose_arange(const Signature& call, const Results& inputs) {
  const DType dtype = call.output().dtype();
  const DType wide = is_float(dtype) ? DType::kFloat64 : DType::kInt64;
  Tensor range = cast(counting(inputs[0], call.integer("count")), wide);
  range *= cast(inputs[1], wide);
  range += cast(inputs[0], wide);
  return {cast(range, dtype)};
}

void add_like_input(Inference& call) {
  call.add_output(call.input(0).dtype(), call.input(0).shape());
}

void infer_flip(Inference& call) {
  canonical_axes(call);
  add_like_input(call);
}

Results decompose_flip(const Signature& call, const Results& inputs) {
  std::vector<Range> ranges(inputs[0].rank());
  for (const int64_t axis : call.ints("axes")) ranges[axis].step = -1;
  return {slice(inputs[0], ranges)};
}

// A list with one entry for all, or one for each.
int64_t entry(Ints list, size_t index) { return list[list.size() == 1 ? 0 : index]; }

void infer_roll(Inference& call) {
  const Ints shifts = call.ints("shifts");
  const Ints axes = call.ints("axes");
  if (shifts.size() != 1 && shifts.size() != axes.size()) {
    fail(OD_INVALID_ARGUMENT, "shifts ", shifts, " must have one entry, or one for each of axes ",
         axes);
  }
  for (const int64_t axis : axes) resolve_axis(axis, call.input(0).shape());
  add_like_input(call);
}

Results decompose_roll(const Signature& call, const Results& inputs) {
  Tensor x = inputs[0];
  const Ints axes = call.ints("axes");
  for (size_t i = 0; i < axes.size() && product_of(x.sizes()) > 0; ++i) {
    const Size cut = -(entry(call.ints("shifts"), i) % x.size(static_cast<int>(axes[i])));
    if (cut == 0) continue;
    x = concat({slice_between(x, axes[i], cut), slice_between(x, axes[i], 0, cut)}, axes[i]);
  }
  return {x};
}

void derive_roll(Derivation& call) {
  Shape back = copy_of(call.ints("shifts"));
  for (int64_t& shift : back) shift = -std::max(shift, -INT64_MAX);
  call.set(0, roll(call.upstream(), back, call.ints("axes")));
}

Ints checked_repeats(const Signature& call) {
  const Ints repeats = call.ints("repeats");
  if (std::ranges::any_of(repeats, [](int64_t count) { return count < 0; })) {
    fail(OD_INVALID_ARGUMENT, "repeats ", repeats, " must not be negative");
  }
  return repeats;
}

// With leading ones, up to `rank`.
Shape lengthened(Ints list, size_t rank) {
  Shape longer(rank - list.size(), 1);
  longer.insert(longer.end(), list.begin(), list.end());
  return longer;
}

// One copy of `x` broadcast to `shape`, in the shape `merged`.
Tensor spread(const Tensor& x, const Sizes& shape, const Sizes& merged) {
  return reshape(call("copy", {broadcast_to(x, shape)}, {{"layout", "plain"}}), merged);
}

void infer_tile(Inference& call) {
  const DescView x = call.input(0);
  const size_t rank = std::max(x.shape().size(), checked_repeats(call).size());
  const Shape repeats = lengthened(call.ints("repeats"), rank);
  Shape shape = lengthened(x.shape(), rank);
  std::ranges::transform(shape, repeats, shape.begin(), checked_product);
  call.canonicalize({"repeats", repeats});
  call.add_output(x.dtype(), shape);
}

Results decompose_tile(const Signature& call, const Results& inputs) {
  const Ints repeats = call.ints("repeats");
  Sizes extents = inputs[0].sizes();
  extents.insert(extents.begin(), repeats.size() - extents.size(), 1);
  Sizes once;
  Sizes repeated;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    once.insert(once.end(), {1, extents[axis]});
    repeated.insert(repeated.end(), {repeats[axis], extents[axis]});
    extents[axis] = extents[axis] * repeats[axis];
  }
  return {spread(reshape(inputs[0], once), repeated, extents)};
}

void infer_repeat(Inference& call) {
  Shape shape = copy_of(call.input(0).shape());
  const int axis = canonical_axis(call);
  const Ints repeats = checked_repeats(call);
  if (repeats.size() != 1 && std::ssize(repeats) != shape[axis]) {
    fail(OD_INVALID_ARGUMENT, "there are ", repeats.size(),
         " repeats, but there must be one, or one for each index of axis ", axis, " of shape ",
         shape);
  }
  shape[axis] = repeats.size() == 1
                    ? checked_product(shape[axis], repeats[0])
                    : std::accumulate(repeats.begin(), repeats.end(), int64_t{0}, checked_sum);
  call.add_output(call.input(0).dtype(), shape);
}

Results decompose_repeat(const Signature& call, const Results& inputs) {
  const Tensor& x = inputs[0];
  const Ints repeats = call.ints("repeats");
  const int64_t axis = call.integer("axis");
  if (repeats.size() == 1) {
    Sizes shape = x.sizes();
    Sizes merged = shape;
    merged[axis] = merged[axis] * repeats[0];
    shape.insert(shape.begin() + axis + 1, repeats[0]);
    return {spread(expand_dims(x, axis + 1), shape, merged)};
  }
  x.extent(static_cast<int>(axis));  // a trace holds only while there is a repeat for each index
  Shape sources = index_list(call.output().extent(static_cast<int>(axis)));
  auto next = sources.begin();
  for (int64_t i = 0; i < std::ssize(repeats); ++i) next = std::fill_n(next, repeats[i], i);
  return {gather(x, beside(x, array(sources)), axis)};
}

void infer_triangle(Inference& call) {
  if (call.input(0).rank() < 2) {
    fail(OD_INVALID_ARGUMENT, "shape ", call.input(0).shape(), " must have at least 2 axes");
  }
  add_like_input(call);
}

Results decompose_triangle(const Signature& call, const Results& inputs) {
  const Tensor& x = inputs[0];
  constexpr int64_t kFar = INT64_MAX / 2;
  const Tensor columns = counting(x, x.size(-1));
  const Tensor diagonal =
      along(counting(x, x.size(-2)), 0, 2) + std::clamp(call.integer("k"), -kFar, kFar);
  return {where(call.op() == "tril" ? columns <= diagonal : columns >= diagonal, x, false)};
}

void derive_triangle(Derivation& call) {
  call.set(0, (call.op() == "tril" ? tril : triu)(call.upstream(), call.integer("k")));
}

}  // namespace

void add_patterns(Registrar& registrar) {
  const auto add = [&](const char* name, const char* summary, std::vector<AttributeDef> attributes,
                       void (*infer)(Inference&),
                       Results (*decompose)(const Signature&, const Results&),
                       void (*derive)(Derivation&) = nullptr, int inputs = 1) {
    add_operator(registrar, {.name = name,
                             .summary = summary,
                             .min_inputs = inputs,
                             .attributes = std::move(attributes),
                             .flags = OD_OP_TRACES_SIZES,
                             .infer = infer,
                             .decompose = decompose,
                             .gradient = derive,
                             .saves = {kSavesNothing}});
  };
  add_operator(registrar, {.name = "integers",
                           .summary = "A vector of int64 that may hold traced sizes",
                           .min_inputs = 0,
                           .max_inputs = 1,
                           .attributes = {AttributeDef::required("values", OD_INTS)},
                           .flags = OD_OP_NO_GRADIENT,
                           .infer =
                               [](Inference& call) {
                                 call.add_output(DType::kInt64,
                                                 Shape{std::ssize(call.ints("values"))});
                               },
                           .decompose =
                               [](const Signature& call, const Results& like) {
                                 const Tensor list = array(copy_of(call.ints("values")));
                                 return Results{like.empty() ? list : beside(like[0], list)};
                               }});
  const AttributeDef repeats = AttributeDef::required("repeats", OD_INTS);
  const AttributeDef diagonal{"k", OD_INT, 0};
  add("arange", "start + i * step, for each i below a count",
      {AttributeDef::required("count", OD_INT)}, infer_arange, decompose_arange, nullptr, 2);
  add("flip", "Reverses some axes", {{"axes", OD_INTS}}, infer_flip, decompose_flip);
  add("roll", "Shifts elements along some axes, around their ends",
      {AttributeDef::required("shifts", OD_INTS), AttributeDef::required("axes", OD_INTS)},
      infer_roll, decompose_roll, derive_roll);
  add("tile", "Repeats the whole tensor along each axis", {repeats}, infer_tile, decompose_tile);
  add("repeat", "Repeats each index of an axis", {repeats, {"axis", OD_INT, 0}}, infer_repeat,
      decompose_repeat);
  add("tril", "Zeroes what is above a diagonal", {diagonal}, infer_triangle, decompose_triangle,
      derive_triangle);
  add("triu", "Zeroes what is below a diagonal", {diagonal}, infer_triangle, decompose_triangle,
      derive_triangle);
}

}  // namespace opdock::ops
