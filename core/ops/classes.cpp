// Between classes and their indices: one_hot, and drawing by weights.
#include <bit>

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/indexing.hpp"
#include "opdock/cpp/numeric.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

void infer_one_hot(Inference& call) {
  require_indices(call, 0);
  if (call.integer("classes") < 1)
    fail(OD_INVALID_ARGUMENT, "there are ", call.integer("classes"),
         " classes, but must be 1 or more");
  Shape shape = copy_of(call.input(0).shape());
  shape.push_back(call.integer("classes"));
  call.add_output(DType::kInt64, shape);
}

Results decompose_one_hot(const Signature& call, const Results& inputs) {
  const int64_t classes = call.integer("classes");
  const Tensor labels = expand_dims(checked_labels(inputs[0], classes), -1);
  return {cast(equal(labels, counting(labels, classes)), DType::kInt64)};
}

void infer_multinomial(Inference& call) {
  const DescView weights = call.input(0);
  const int64_t count = call.integer("count");
  if (!is_float(weights.dtype()))
    fail(OD_WRONG_TYPE, "the weights are ", name_of(weights.dtype()), ", but must be floats");
  if (weights.rank() == 0 || weights.shape().back() == 0)
    fail(OD_INVALID_ARGUMENT, "shape ", weights.shape(),
         " has no last axis of classes to draw from");
  if (count < 0 || (count > weights.shape().back() && !call.flag("replacement"))) {
    fail(OD_INVALID_ARGUMENT, "cannot draw ", count, " of ", weights.shape().back(), " classes",
         count < 0 ? "" : " without replacement");
  }
  Shape shape = copy_of(weights.shape());
  shape.back() = count;
  call.add_output(DType::kInt64, shape);
}

// Gives `drawn` if `holds`. A trace cannot read that, so there a lookup fails instead.
Tensor provided(const Tensor& holds, const char* rule, const Tensor& drawn) {
  if (holds.is_readable()) {
    if (!holds.item<bool>()) fail(OD_INVALID_ARGUMENT, rule);
    return drawn;
  }
  const Label label(rule);
  return drawn + checked_labels(logical_not(holds), 1);
}

// Finds each number among the running totals, by bisection.
Tensor with_replacement(const Tensor& weights, int64_t count) {
  const int64_t last = weights.extent(-1) - 1;
  const Tensor totals = cumsum(weights, -1);
  Sizes shape = weights.sizes();
  shape.back() = count;
  const Tensor whole = broadcast_to(slice_between(totals, -1, last), shape);
  const Tensor drawn = random_like(whole) * whole;
  Tensor found = broadcast_to(beside(weights, scalar(0)), shape);
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(last)); step > 0; step /= 2) {
    const Tensor further = minimum(found + step, last);
    found = where(take_along_axis(totals, further - 1) <= drawn, further, found);
  }
  return found;
}

// Each class waits an exponential time, at the rate of its weight, and the first ones are drawn.
Tensor without_replacement(const Tensor& weights, int64_t count) {
  const Tensor waits = where(weights > 0, -log1p(-random_like(weights)) / weights, HUGE_VAL);
  return topk(waits, count, -1, false).indices;
}

Results decompose_multinomial(const Signature& call, const Results& inputs) {
  const Tensor weights = cast(inputs[0], DType::kFloat64);
  const int64_t count = call.integer("count");
  const bool replaces = call.flag("replacement");
  const Tensor are_enough = sum(weights > 0, -1) >= (replaces ? 1 : count);
  return {provided(logical_and(all(logical_and(weights >= 0, weights < HUGE_VAL)), all(are_enough)),
                   "the weights must be finite and not negative, with enough above 0 to draw from",
                   (replaces ? with_replacement : without_replacement)(weights, count))};
}

}  // namespace

void add_classes(Registrar& registrar) {
  add_operator(registrar, {.name = "one_hot",
                           .summary = "A new last axis, with 1 at each label and 0 elsewhere",
                           .attributes = {AttributeDef::required("classes", OD_INT)},
                           .flags = OD_OP_NO_GRADIENT | OD_OP_TRACES_SIZES,
                           .infer = infer_one_hot,
                           .decompose = decompose_one_hot});
  add_operator(registrar,
               {.name = "multinomial",
                .summary = "Draws indices of the last axis, in proportion to their weights",
                .attributes = {{"count", OD_INT, 1}, {"replacement", OD_FLAG, false}},
                .flags = OD_OP_RANDOM | OD_OP_NO_GRADIENT | OD_OP_TRACES_SIZES,
                .infer = infer_multinomial,
                .decompose = decompose_multinomial});
}

}  // namespace opdock::ops
