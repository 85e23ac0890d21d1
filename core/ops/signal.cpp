// Frames of a signal, and Fourier transforms of real ones.
#include "opdock/cpp/signal.hpp"

#include <numbers>

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/indexing.hpp"
#include "opdock/cpp/linear.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

void infer_unfold(Inference& call) {
  const DescView x = call.input(0);
  const int axis = canonical_axis(call);
  const int64_t size = call.integer("size");
  const int64_t step = call.integer("step");
  if (size < 1 || size > x.extent(axis) || step < 1) {
    fail(OD_INVALID_ARGUMENT, "windows of ", size, ", ", step, " apart, do not fit axis ", axis,
         " of shape ", x.shape());
  }
  Shape shape = copy_of(x.shape());
  shape[axis] = (shape[axis] - size) / step + 1;
  shape.push_back(size);
  if (x.is_opaque() || x.is_blocked()) return call.add_output(x.dtype(), shape);
  Shape strides = copy_of(x.strides());
  strides.push_back(strides[axis]);
  if (shape[axis] > 1) strides[axis] *= step;
  call.add_view(Desc(x.dtype(), shape, strides));
}

void derive_unfold(Derivation& call) {
  const Tensor& upstream = call.upstream();
  const int64_t axis = call.integer("axis");
  Shape order(upstream.rank() - 1);
  std::iota(order.begin(), order.end(), 0);
  order.insert(order.begin() + axis + 1, upstream.rank() - 1);
  const Tensor starts =
      counting(upstream, upstream.extent(static_cast<int>(axis)), call.integer("step"));
  call.set(0, scatter(zeros_for(call.input(0), upstream),
                      expand_dims(starts, 1) + counting(upstream, call.integer("size")),
                      transpose(upstream, order), axis, "add"));
}

void infer_rfft(Inference& call) {
  Shape shape = copy_of(call.input(0).shape());
  if (shape.empty() || shape.back() < 1)
    fail(OD_INVALID_ARGUMENT, "shape ", shape, " has no samples on a last axis");
  shape.back() = shape.back() / 2 + 1;
  shape.push_back(2);
  call.add_output(unify(call, Domain::kFloats), shape);
}

void infer_irfft(Inference& call) {
  Shape shape = copy_of(call.input(0).shape());
  const int64_t n = call.integer("n");
  if (n < 1) fail(OD_INVALID_ARGUMENT, "n is ", n, ", but must be 1 or more");
  if (shape.size() < 2 || shape.back() != 2 || shape.end()[-2] != n / 2 + 1) {
    fail(OD_INVALID_ARGUMENT, "the spectrum has shape ", shape, ", but for ", n,
         " samples it must end in ", Shape{n / 2 + 1, 2});
  }
  shape.pop_back();
  shape.back() = n;
  call.add_output(unify(call, Domain::kFloats), shape);
}

// Of shape (n, bins, 2): what each sample adds to each part of each bin, divided by `divisor`.
Tensor fourier_table(const Tensor& x, int64_t n, int64_t divisor, DType dtype) {
  const Tensor steps = counting(x, n);
  const Tensor angles =
      cast(steps, DType::kFloat64) * (2 * std::numbers::pi / static_cast<double>(n));
  const Tensor circle =
      stack({cos(angles), where(equal(remainder(steps * 2, n), 0), 0, -sin(angles))}, 1);
  const Tensor turns = remainder(along(steps, 0, 2) * counting(x, n / 2 + 1), n);
  return gather(cast(circle / divisor, dtype), turns, 0);
}

// Adding `x - x` turns an infinity into a NaN, which then reaches its whole line.
Tensor times_table(const Tensor& x, const Tensor& table, DType dtype) {
  return cast(matmul(x + (x - x), table), dtype);  // NOLINT(misc-redundant-expression)
}

Results decompose_rfft(const Signature& call, const Results& inputs) {
  const int64_t n = inputs[0].size(-1).value();
  Sizes shape = inputs[0].sizes();
  shape.back() = n / 2 + 1;
  shape.emplace_back(2);
  const Tensor x = widened(cast(inputs[0], call.output().dtype()));
  const Tensor table = reshape(fourier_table(x, n, 1, x.dtype()), {n, -1});
  return {reshape(times_table(x, table, call.output().dtype()), shape)};
}

// A bin stands for its mirror image too, unless it is that itself. Then it has no imaginary part.
Results decompose_irfft(const Signature& call, const Results& inputs) {
  const int64_t n = call.integer("n");
  const Tensor x = widened(cast(inputs[0], call.output().dtype()));
  const Tensor is_single = equal(remainder(along(counting(x, n / 2 + 1), 0, 2) * 2, n), 0);
  const Tensor weighted = where(is_single, where(equal(counting(x, 2), 0), x, 0), x * 2);
  Sizes shape = x.sizes();
  shape.pop_back();
  shape.back() = 2 * (n / 2 + 1);
  const Tensor table = transpose(reshape(fourier_table(x, n, n, x.dtype()), {n, -1}));
  return {times_table(reshape(weighted, shape), table, call.output().dtype())};
}

// Each is the other's adjoint, but for how often a bin counts.
Tensor bin_shares(const Tensor& like, int64_t n) {
  const Tensor is_single = equal(remainder(along(counting(like, n / 2 + 1), 0, 2) * 2, n), 0);
  return where(is_single, 1, scalar(2, like)) / n;
}

void derive_rfft(Derivation& call) {
  const int64_t n = call.input(0).shape().back();
  call.set(0, irfft(call.upstream() / bin_shares(call.upstream(), n), n));
}

void derive_irfft(Derivation& call) {
  call.set(0, rfft(call.upstream()) * bin_shares(call.upstream(), call.integer("n")));
}

}  // namespace

void add_signal(Registrar& registrar) {
  add_operator(registrar, {.name = "unfold",
                           .summary = "Windows along an axis, on a new last one",
                           .attributes = {{"axis", OD_INT, -1},
                                          AttributeDef::required("size", OD_INT),
                                          {"step", OD_INT, 1}},
                           .flags = OD_OP_VIEW,
                           .infer = infer_unfold,
                           .gradient = derive_unfold,
                           .saves = {kSavesNothing}});
  add_operator(registrar, {.name = "rfft",
                           .summary = "The Fourier transform of real signals on the last axis",
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_rfft,
                           .decompose = decompose_rfft,
                           .gradient = derive_rfft,
                           .saves = {kSavesNothing}});
  add_operator(registrar, {.name = "irfft",
                           .summary = "Real signals from their spectra",
                           .attributes = {AttributeDef::required("n", OD_INT)},
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_irfft,
                           .decompose = decompose_irfft,
                           .gradient = derive_irfft,
                           .saves = {kSavesNothing}});
}

}  // namespace opdock::ops
