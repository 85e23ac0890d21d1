// The matrix product.
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/linear.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

void infer_matmul(Inference& call) {
  const Ints a = call.input(0).shape();
  const Ints b = call.input(1).shape();
  const auto refuse = [&](const auto&... why) {
    fail(OD_INVALID_ARGUMENT, "operand 0 has shape ", a, " and operand 1 has ", b, ", but ",
         why...);
  };
  if (a.empty() || b.empty()) refuse("neither may be a scalar");
  const int64_t depth = b.size() == 1 ? b[0] : b[b.size() - 2];
  if (a.back() != depth)
    refuse("the axes to multiply, ", a.back(), " and ", depth, ", must be equal");
  const auto batch = [](Ints shape) { return shape.first(std::max<size_t>(shape.size(), 2) - 2); };
  std::optional<Shape> shape = broadcast(batch(a), batch(b));
  if (!shape) refuse("their batch axes must broadcast");
  if (a.size() > 1) shape->push_back(a[a.size() - 2]);
  if (b.size() > 1) shape->push_back(b.back());
  call.set_decomposes(a.size() == 1 || b.size() == 1);
  call.add_output(unify(call, Domain::kNumbers), *shape);
}

// A vector becomes a matrix of one row or column.
Results decompose_matmul(const Signature& /*call*/, const Results& inputs) {
  const Tensor& a = inputs[0];
  const Tensor& b = inputs[1];
  Shape added;
  if (a.rank() == 1) added.push_back(-2);
  if (b.rank() == 1) added.push_back(-1);
  return {squeeze(
      matmul(a.rank() == 1 ? expand_dims(a, 0) : a, b.rank() == 1 ? expand_dims(b, 1) : b), added)};
}

Tensor transposed(const Tensor& matrices) {
  Shape axes = first_axes(matrices.rank());
  std::swap(axes[axes.size() - 2], axes.back());
  return transpose(matrices, axes);
}

bool is_stored_transposed(const DescView& matrices) {
  if (matrices.is_opaque() || matrices.is_blocked()) return false;
  const int64_t down = std::abs(matrices.stride(matrices.rank() - 2));
  return down != 0 && down < std::abs(matrices.stride(matrices.rank() - 1));
}

// left @ right, summed over the batch axes that `shape` lacks. Those join the axis that the product
// sums over anyway, so no result is ever larger than `shape`.
Tensor summed_product(const Tensor& left, const Tensor& right, Ints shape) {
  const int rank = std::max(left.rank(), right.rank());
  const auto extent = [rank](Ints of, int64_t axis) {
    const int64_t own = axis - (rank - std::ssize(of));
    return own < 0 ? 1 : of[own];
  };
  Shape kept;
  Shape summed;
  for (int axis = 0; axis < rank - 2; ++axis) {
    const bool repeats = extent(shape, axis) == 1 && extent(left.desc().shape(), axis) != 1 &&
                         extent(right.desc().shape(), axis) != 1;
    (repeats ? summed : kept).push_back(axis);
  }
  if (summed.empty()) return matmul(left, right);

  // Its rows, after those of all the matrices before it along the summed axes.
  const auto stacked = [&](const Tensor& matrices) {
    const Ints own = matrices.desc().shape();
    Shape order = kept;
    order.insert(order.end(), summed.begin(), summed.end());
    order.insert(order.end(), {rank - 2, rank - 1});
    Shape merged;
    for (const int64_t axis : kept) merged.push_back(extent(own, axis));
    merged.insert(merged.end(), {matrices.extent(-2), matrices.extent(-1)});
    for (const int64_t axis : summed) merged[kept.size()] *= extent(own, axis);
    const int missing = rank - matrices.rank();
    const Tensor whole = missing == 0 ? matrices : expand_dims(matrices, first_axes(missing));
    return reshape(transpose(whole, order), merged);
  };
  const Tensor product = matmul(transposed(stacked(transposed(left))), stacked(right));
  return std::ranges::equal(product.desc().shape(), shape) ? product : reshape(product, shape);
}

// The gradient left @ right of `operand`, oriented in memory as that is.
Tensor oriented_product(const Tensor& left, const Tensor& right, const DescView& operand) {
  if (!is_stored_transposed(operand)) return summed_product(left, right, operand.shape());
  Shape shape = copy_of(operand.shape());
  std::swap(shape[shape.size() - 2], shape.back());
  return transposed(summed_product(transposed(right), transposed(left), shape));
}

void derive_matmul(Derivation& call) {
  const Tensor dy = call.upstream();
  call.set(0, [&] { return oriented_product(dy, transposed(call.saved_input(1)), call.input(0)); });
  call.set(1, [&] { return oriented_product(transposed(call.saved_input(0)), dy, call.input(1)); });
}

}  // namespace

void add_matmul(Registrar& registrar) {
  add_operator(registrar, {.name = "matmul",
                           .summary = "The matrix product, over batches that broadcast",
                           .min_inputs = 2,
                           .flags = OD_OP_TRACES_SIZES,
                           .weights = 0b10,
                           .infer = infer_matmul,
                           .decompose = decompose_matmul,
                           .gradient = derive_matmul,
                           .saves = {saves_input(1), saves_input(0)}});
}

}  // namespace opdock::ops
