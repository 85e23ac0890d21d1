// Scaled dot-product attention.
#include <cmath>

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/linear.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

void check_operands(const Signature& call) {
  const Ints q = call.input(0).shape();
  const Ints k = call.input(1).shape();
  const Ints v = call.input(2).shape();
  const auto refuse = [&](const auto&... why) {
    fail(OD_INVALID_ARGUMENT, "queries, keys and values have shapes ", q, ", ", k, " and ", v,
         ", but ", why...);
  };
  const size_t rank = q.size();
  if (rank < 2 || k.size() != rank || v.size() != rank)
    refuse("must have one rank, and end in (steps, size)");
  if (k.back() != q.back()) refuse("a key must be as long as a query");
  if (!std::ranges::equal(k.first(rank - 1), v.first(rank - 1)))
    refuse("keys and values may differ only in their last axis");
  if (rank == 2) return;
  if (k[rank - 3] == 0 ? q[rank - 3] != 0 : q[rank - 3] % k[rank - 3] != 0)
    refuse(q[rank - 3], " heads of queries cannot share ", k[rank - 3], " of keys");
  if (!broadcasts_to(k.first(rank - 3), q.first(rank - 3)))
    refuse("the batch axes of the keys must broadcast to those of the queries");
}

void check_options(const Signature& call) {
  if (call.has("window") && (!call.flag("causal") || call.integer("window") < 1))
    fail(OD_INVALID_ARGUMENT, "a window must be 1 or more, and needs causal");
  const std::string_view zeroes = call.string("zeroes");
  if (zeroes != "blind" && zeroes != "nan" && zeroes != "none")
    fail(OD_INVALID_ARGUMENT, "zeroes is \"", zeroes, "\", but must be blind, nan or none");
}

void infer_attention(Inference& call) {
  check_operands(call);
  check_options(call);
  DType dtype = call.input(0).dtype();
  for (const int i : {0, 1, 2}) {
    if (!is_float(call.input(i).dtype()))
      fail(OD_WRONG_TYPE, "operand ", i, " is ", name_of(call.input(i).dtype()), ", not a float");
    dtype = promote(dtype, call.input(i).dtype());
  }
  for (const int i : {0, 1, 2}) call.cast_input(i, dtype);
  Shape shape = copy_of(call.input(0).shape());
  if (call.input_count() > 3) {
    const DescView mask = call.input(3);
    shape.back() = call.input(1).shape().last(2)[0];
    if (!broadcasts_to(mask.shape(), shape)) {
      fail(OD_INVALID_ARGUMENT, "the mask has shape ", mask.shape(),
           ", which does not broadcast to that of the scores, ", shape);
    }
    if (mask.dtype() != DType::kBool && !is_float(mask.dtype()))
      fail(OD_WRONG_TYPE, "the mask is ", name_of(mask.dtype()), ", but must be bool or a float");
    if (mask.dtype() != DType::kBool) call.cast_input(3, dtype);
  }
  const auto size = static_cast<double>(std::max<int64_t>(call.input(0).shape().back(), 1));
  if (!call.has("scale")) call.canonicalize({"scale", 1 / std::sqrt(size)});
  shape.back() = call.input(2).shape().back();
  call.add_output(dtype, shape);
}

// Heads of `a` that share one of `b` become rows of one product, so `b` is not repeated.
Tensor grouped_product(const Tensor& a, const Tensor& b) {
  const int rank = a.rank();
  if (rank == 2 || a.size(-3) == b.size(-3)) return matmul(a, b);
  Sizes shape = a.sizes();
  Sizes rows = shape;
  rows[rank - 3] = b.size(-3);
  rows[rank - 2] = shape[rank - 3] / rows[rank - 3] * shape[rank - 2];
  shape.back() = b.size(-1);
  return reshape(matmul(reshape(a, rows), b), shape);
}

Tensor hidden_unless(const Tensor& is_seen, const Tensor& scores) {
  return scores + where(is_seen, scalar(0, scores), scalar(-HUGE_VAL, scores));
}

Tensor causally_hidden(const Signature& call, const Tensor& scores) {
  const Tensor keys = counting(scores, scores.size(-1));
  const Tensor queries = along(counting(scores, scores.size(-2)), 0, 2);
  const Tensor own = queries + scalar_of(scores.size(-1) - scores.size(-2), queries);
  const Tensor is_past = keys <= own;
  return hidden_unless(
      call.has("window") ? logical_and(is_past, own - keys < call.integer("window")) : is_past,
      scores);
}

Results decompose_attention(const Signature& call, const Results& inputs) {
  const DType dtype = call.output().dtype();
  const Tensor q = widened(cast(inputs[0], dtype));
  q.extent(-1);  // the default scale follows from it, so a trace holds only while it stays
  Tensor k = inputs[1];
  Tensor v = inputs[2];
  Tensor mask = inputs.size() > 3 ? inputs[3] : Tensor();
  if (call.has("window")) {  // the keys before the first query's window are never read
    const Size unseen = k.size(-2) - q.size(-2) + 1;
    const Size first = maximum(unseen, call.integer("window")) - call.integer("window");
    if (mask && mask.rank() > 0 && mask.size(-1) != 1) mask = slice_between(mask, -1, first);
    k = slice_between(k, -2, first);
    v = slice_between(v, -2, first);
  }
  Shape swapped = first_axes(q.rank());
  std::swap(swapped[q.rank() - 2], swapped.back());
  Tensor scores = grouped_product(q, transpose(cast(k, q.dtype()), swapped)) * call.real("scale");
  if (mask)
    scores =
        mask.dtype() == DType::kBool ? hidden_unless(mask, scores) : scores + cast(mask, q.dtype());
  if (call.flag("causal")) scores = causally_hidden(call, scores);

  v = cast(v, q.dtype());
  const std::string_view zeroes = call.string("zeroes");
  if (zeroes == "blind" && scores.size(-1) > 0) {
    // Such a query is given scores, so that no NaN arises in a gradient either.
    const Tensor is_blind = equal(max(scores, -1, true), -HUGE_VAL);
    const Tensor y = grouped_product(softmax(where(is_blind, 0, scores)), v);
    return {cast(where(is_blind, 0, y), dtype)};
  }
  const Tensor weights = softmax(scores);
  return {cast(grouped_product(zeroes == "nan" ? where(isnan(weights), 0, weights) : weights, v),
               dtype)};
}

}  // namespace

void add_attention(Registrar& registrar) {
  add_operator(registrar, {.name = "attention",
                           .summary = "softmax(q k' * scale + mask) v, with shared heads of keys",
                           .min_inputs = 3,
                           .max_inputs = 4,
                           .attributes = {{"causal", OD_FLAG, false},
                                          {"scale", OD_FLOAT},
                                          {"window", OD_INT},
                                          {"zeroes", OD_STRING, "blind"}},
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_attention,
                           .decompose = decompose_attention});
}

}  // namespace opdock::ops
