// Operators that find indices, or read and write at them. gather itself is in movement.cpp.
#include "opdock/cpp/indexing.hpp"

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

void infer_nonzero(Inference& call) {
  const int rank = call.input(0).rank();
  if (rank == 0) fail(OD_INVALID_ARGUMENT, "shape () has no axis to give indices of; reshape it");
  call.cast_input(0, DType::kBool);
  call.add_output(DType::kInt64, Shape{rank, OD_UNKNOWN});
}

void infer_sorting(Inference& call, DType dtype) {
  canonical_axis(call);
  call.add_output(dtype, call.input(0).shape());
}

Results decompose_sort(const Signature& call, const Results& inputs) {
  const int64_t axis = call.integer("axis");
  return {take_along_axis(inputs[0], argsort(inputs[0], axis, call.flag("descending")), axis)};
}

void infer_topk(Inference& call) {
  Shape shape = copy_of(call.input(0).shape());
  const int axis = canonical_axis(call);
  const int64_t k = call.integer("k");
  if (k < 0 || k > shape[axis])
    fail(OD_INVALID_ARGUMENT, "axis ", axis, " of shape ", shape, " has no top ", k);
  shape[axis] = k;
  call.add_output(call.input(0).dtype(), shape);
  call.add_output(DType::kInt64, shape);
}

Results decompose_topk(const Signature& call, const Results& inputs) {
  const int64_t axis = call.integer("axis");
  const Tensor indices =
      slice_axis(argsort(inputs[0], axis, call.flag("largest")), axis, 0, call.integer("k"));
  return {take_along_axis(inputs[0], indices, axis), indices};
}

// The updates are the last operand, and go to a selection of shape `selected`.
void add_updated(Inference& call, const Shape& selected) {
  const std::string_view reduction = call.string("reduction");
  if (reduction != "none" && reduction != "add" && reduction != "multiply" && reduction != "max" &&
      reduction != "min") {
    fail(OD_INVALID_ARGUMENT, "reduction \"", reduction,
         "\" is not none, add, multiply, max or min");
  }
  const int last = call.input_count() - 1;
  if (!broadcasts_to(call.input(last).shape(), selected)) {
    fail(OD_INVALID_ARGUMENT, "the updates have shape ", call.input(last).shape(),
         ", which does not broadcast to the selection's, ", selected);
  }
  call.cast_input(last, call.input(0).dtype());
  call.add_output(call.input(0).dtype(), call.input(0).shape());
}

// The gradient of a scatter, for each way of combining.
class Scattering {
 public:
  explicit Scattering(Derivation& call)
      : call_(call), indices_(call.saved_input(1)), axis_(call.integer("axis")) {}

  void add() {
    call_.set(0, call_.upstream());
    call_.set(2, [&] { return read(call_.upstream()); });
  }

  // Of the updates with one index, only the last reaches the result. Operand 0 gets the rest of the
  // upstream gradient, which the backward pass clears in place.
  void replace() {
    call_.set(2, [&] {
      const Tensor g = call_.upstream();
      if (indices_.elements() <= 1) return read(g);
      Shape shape = indices_.shape();
      shape.resize(shape.size() + g.rank() - axis_ - 1, 1);
      return where(reshape(is_last(), shape), read(g), 0);
    });
  }

  // Each factor gets the product of the others, which a division gives only apart from zeros.
  void multiply() {
    const Tensor g = call_.upstream();
    call_.set(0, [&] { return write(g, updates(), "multiply"); });
    call_.set(2, [&] {
      const Tensor is_zero = equal(updates(), 0);
      const Tensor factors = where(is_zero, 1, updates());
      const Tensor zeros = read(write(zeros_for(call_.input(0), g), is_zero, "add"));
      const Tensor product = read(write(call_.saved_input(0) * g, factors, "multiply"));
      return where(zeros > is_zero, 0, product / factors);
    });
  }

  // All that tie share equally.
  void choose(const char* reduction) {
    const Tensor x = call_.saved_input(0);
    const Tensor y = write(x, updates(), reduction);
    const Tensor stayed = attains(x, y);
    const Tensor won = attains(updates(), read(y));
    const Tensor share = call_.upstream() / write(cast(stayed, y.dtype()), won, "add");
    call_.set(0, [&] { return where(stayed, share, 0); });
    call_.set(2, [&] { return where(won, read(share), 0); });
  }

 private:
  // For each index, whether no later one is the same. A few are compared in pairs, which does not
  // cost the length of the axis.
  Tensor is_last() const {
    const int64_t count = indices_.elements();
    const int64_t extent = call_.output().shape()[axis_];
    const Tensor given = reshape(cast(indices_, DType::kInt64), Shape{count});
    const Tensor turns = counting(call_.upstream(), count);
    if (count > extent / count) {
      const Tensor last = scatter(counting(call_.upstream(), extent), given, turns);
      return equal(gather(last, given), turns);
    }
    const Tensor places = where(given < 0, given + extent, given);
    return equal(max(where(equal(expand_dims(places, 1), places), turns, 0), 1), turns);
  }

  Tensor updates() const { return cast(call_.saved_input(2), call_.output().dtype()); }
  Tensor read(const Tensor& x) const { return gather(x, indices_, axis_); }
  Tensor write(Tensor x, const Tensor& values, const char* reduction) const {
    return scatter(std::move(x), indices_, values, axis_, reduction);
  }

  Derivation& call_;
  Tensor indices_;
  int64_t axis_;
};

void derive_scatter(Derivation& call) {
  const std::string reduction(call.string("reduction"));
  Scattering scattering(call);
  if (reduction == "none") return scattering.replace();
  if (reduction == "add") return scattering.add();
  if (reduction == "multiply") return scattering.multiply();
  scattering.choose(reduction.c_str());
}

// What the index tensors of `index` and `index_update` select. They follow operand 0.
struct Indexed {
  Indexed(const Signature& call, int count) : axes(first_axes(count)) {
    const DescView x = call.input(0);
    if (count > x.rank()) {
      fail(OD_OUT_OF_RANGE, "there are ", count, " indices, but the shape is ", x.shape());
    }
    if (call.has("axes")) axes = resolve_axes(call.ints("axes"), x.rank(), x.shape());
    if (std::ssize(axes) != count) {
      fail(OD_INVALID_ARGUMENT, "axes ", axes, " must have one entry for each of ", count,
           " indices");
    }
    for (int i = 1; i <= count; ++i) {
      require_indices(call, i);
      std::optional<Shape> both = broadcast(picks, call.input(i).shape());
      if (!both) {
        fail(OD_OUT_OF_RANGE, "indices of shape ", call.input(i).shape(),
             " do not broadcast with those before them, of shape ", picks);
      }
      picks = std::move(*both);
    }
    for (const int64_t axis : axes) require_choice(x, static_cast<int>(axis), picks);

    const auto [lowest, highest] = std::ranges::minmax(axes);
    place = highest - lowest + 1 == count && !call.flag("leading") ? lowest : 0;
    for (const int64_t axis : first_axes(x.rank())) {
      if (std::ranges::count(axes, axis) > 0) continue;
      order.push_back(axis);
      others.push_back(x.extent(axis));
    }
    order.insert(order.begin() + place, axes.begin(), axes.end());
  }

  Shape shape_with(const Shape& middle) const {
    Shape shape = others;
    shape.insert(shape.begin() + place, middle.begin(), middle.end());
    return shape;
  }

  // `x` with the indexed axes as one, at `place`.
  Tensor merged(const Tensor& x) const {
    Tensor ordered = std::ranges::is_sorted(order) ? x : transpose(x, order);
    if (axes.size() == 1) return ordered;
    Sizes shape = ordered.sizes();
    shape[place] = product_of(std::span(shape).subspan(place, axes.size()));
    shape.erase(shape.begin() + place + 1, shape.begin() + place + std::ssize(axes));
    return reshape(ordered, shape);
  }

  // Into that axis. Looking each index up in a table of its own axis is what checks its range.
  Tensor merged_indices(const Results& inputs) const {
    if (axes.size() == 1) return inputs[1];
    const Tensor& x = inputs[0];
    Tensor total;
    Size step = 1;
    for (size_t i = axes.size(); i-- > 0;) {
      const Size extent = x.size(static_cast<int>(axes[i]));
      const Tensor offsets = table_of(counting(x, extent, step), inputs[i + 1], axes[i], x.rank());
      total = total ? total + offsets : offsets;
      step = step * extent;
    }
    return total;
  }

  // With the axis of `x`, so that an error names it.
  static Tensor table_of(const Tensor& entries, const Tensor& indices, int64_t axis, int rank) {
    return reshape(gather(along(entries, axis, rank), indices, axis), indices.sizes());
  }

  Shape axes;
  Shape picks;        // the shape that the indices broadcast to
  Shape others;       // the extents of the axes that are not indexed
  Shape order;        // all axes, with the indexed ones together
  int64_t place = 0;  // where those then start
};

void infer_index(Inference& call) {
  const Indexed selection(call, call.input_count() - 1);
  call.add_output(call.input(0).dtype(), selection.shape_with(selection.picks));
}

Results decompose_index(const Signature& call, const Results& inputs) {
  if (product_of(inputs[0].sizes()) == 0 && call.output().elements() == 0) {
    for (const Tensor& input : inputs) input.desc();  // a trace now holds only for these extents
    // It is still made from x, whose gradient is then zeros.
    return {reshape(slice_axis(inputs[0], 0, 0, 0), call.output().shape())};
  }
  const Indexed selection(call, call.input_count() - 1);
  return {gather(selection.merged(inputs[0]), selection.merged_indices(inputs), selection.place)};
}

void infer_index_update(Inference& call) {
  const Indexed selection(call, call.input_count() - 2);
  add_updated(call, selection.shape_with(selection.picks));
}

Results decompose_index_update(const Signature& call, const Results& inputs) {
  const Tensor& x = inputs[0];
  const Indexed selection(call, call.input_count() - 2);
  const auto picks_none = [](const Tensor& indices) { return product_of(indices.sizes()) == 0; };
  if (std::any_of(inputs.begin(), inputs.end() - 1, picks_none)) return {x};
  const Tensor updated =
      scatter(selection.merged(x), selection.merged_indices(inputs), inputs.back(), selection.place,
              std::string(call.string("reduction")).c_str());
  Sizes shape(x.rank());
  Shape back(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = x.size(static_cast<int>(selection.order[axis]));
    back[selection.order[axis]] = axis;
  }
  return {transpose(reshape(updated, shape), back)};
}

void infer_take_along_axis(Inference& call) {
  const DescView x = call.input(0);
  const Ints indices = call.input(1).shape();
  const int axis = canonical_axis(call);
  require_indices(call, 1);
  Shape others = copy_of(x.shape());
  others[axis] = 1;
  const std::optional<Shape> shape = broadcast(others, indices);
  if (!shape || indices.size() != others.size()) {
    fail(OD_INVALID_ARGUMENT, "the indices have shape ", indices, ", but must have the rank of ",
         x.shape(), " and broadcast with it, apart from axis ", axis);
  }
  require_choice(x, axis, *shape);
  call.add_output(x.dtype(), *shape);
}

Results decompose_take_along_axis(const Signature& call, const Results& inputs) {
  const Tensor& x = inputs[0];
  Results indices(x.rank(), inputs[1]);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == call.integer("axis")) continue;
    indices[axis] = along(counting(x, x.size(axis)), axis, x.rank());
  }
  return {index(x, std::move(indices))};
}

}  // namespace

void add_indexing(Registrar& registrar) {
  const AttributeDef last_axis{"axis", OD_INT, -1};
  const AttributeDef descending{"descending", OD_FLAG, false};
  const AttributeDef reduction{"reduction", OD_STRING, "none"};
  const AttributeDef axes{"axes", OD_INTS};
  const AttributeDef leading{"leading", OD_FLAG, false};
  add_operator(registrar, {.name = "nonzero",
                           .summary = "The indices of the elements that are not zero",
                           .flags = OD_OP_NO_GRADIENT,
                           .infer = infer_nonzero});
  add_operator(registrar, {.name = "argsort",
                           .summary = "The indices that sort an axis, stably and with NaN last",
                           .attributes = {last_axis, descending},
                           .flags = OD_OP_NO_GRADIENT,
                           .infer = [](Inference& call) { infer_sorting(call, DType::kInt64); }});
  add_operator(registrar,
               {.name = "sort",
                .summary = "Sorts along an axis, with NaN last",
                .attributes = {last_axis, descending},
                .flags = OD_OP_TRACES_SIZES,
                .infer = [](Inference& call) { infer_sorting(call, call.input(0).dtype()); },
                .decompose = decompose_sort});
  add_operator(
      registrar,
      {.name = "topk",
       .summary = "The k greatest or least elements along an axis, and their indices",
       .attributes = {AttributeDef::required("k", OD_INT), last_axis, {"largest", OD_FLAG, true}},
       .flags = OD_OP_TRACES_SIZES,
       .infer = infer_topk,
       .decompose = decompose_topk});
  add_operator(registrar,
               {.name = "scatter",
                .summary = "x with updates written at the given indices of an axis",
                .min_inputs = 3,
                .attributes = {{"axis", OD_INT, 0}, reduction},
                .infer = [](Inference& call) { add_updated(call, gathered_shape(call)); },
                .gradient = derive_scatter,
                .saves = {saves_input(0) | saves_input(1) | saves_input(2)}});
  add_operator(registrar, {.name = "index",
                           .summary = "Takes the elements that several tensors of indices name",
                           .min_inputs = 2,
                           .max_inputs = OD_VARIADIC,
                           .attributes = {axes, leading},
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_index,
                           .decompose = decompose_index});
  add_operator(registrar, {.name = "index_update",
                           .summary = "x with updates written where index would read",
                           .min_inputs = 3,
                           .max_inputs = OD_VARIADIC,
                           .attributes = {axes, leading, reduction},
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_index_update,
                           .decompose = decompose_index_update});
  add_operator(registrar, {.name = "take_along_axis",
                           .summary = "Takes its own indices from each line along an axis",
                           .min_inputs = 2,
                           .attributes = {last_axis},
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_take_along_axis,
                           .decompose = decompose_take_along_axis});
}

}  // namespace opdock::ops
