#include "core/ops/rules.hpp"

namespace opdock::ops {
namespace {

int kind_of(DType dtype) { return dtype == DType::kBool ? 0 : is_integer(dtype) ? 1 : 2; }

}  // namespace

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  const DType wider = size_of(a) > size_of(b) ? a : b;
  if (is_float(a)) return size_of(a) == size_of(b) ? DType::kFloat32 : wider;
  if (is_signed_integer(a) == is_signed_integer(b)) return wider;
  const int64_t needed =
      std::max(size_of(is_signed_integer(a) ? a : b), 2 * size_of(is_signed_integer(a) ? b : a));
  if (needed > 8) {
    fail(OD_WRONG_TYPE, "no dtype holds both ", name_of(a), " and ", name_of(b),
         "; cast one of them");
  }
  return needed == 2 ? DType::kInt16 : needed == 4 ? DType::kInt32 : DType::kInt64;
}

int resolve_axis(int64_t axis, int rank, Ints shape) {
  if (axis < -rank || axis >= rank) {
    fail(OD_OUT_OF_RANGE, "axis ", axis, " is out of range for shape ", shape,
         rank > 0 ? text("; it must be from ", -rank, " to ", rank - 1) : "");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape resolve_axes(Ints axes, int rank, Ints shape) {
  Shape resolved;
  for (const int64_t given : axes) {
    const int axis = resolve_axis(given, rank, shape);
    if (std::ranges::find(resolved, axis) != resolved.end()) {
      fail(OD_INVALID_ARGUMENT, "axes ", axes, " name axis ", axis, " of shape ", shape, " twice");
    }
    resolved.push_back(axis);
  }
  return resolved;
}

Shape first_axes(int count) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

int canonical_axis(Inference& call) {
  const int axis = resolve_axis(call.integer("axis"), call.input(0).shape());
  call.canonicalize({"axis", axis});
  return axis;
}

Shape canonical_axes(Inference& call) {
  const DescView x = call.input(0);
  Shape axes = call.has("axes") ? resolve_axes(call.ints("axes"), x.rank(), x.shape())
                                : first_axes(x.rank());
  std::ranges::sort(axes);
  call.canonicalize({"axes", axes});
  return axes;
}

void require_indices(const Signature& call, int operand) {
  if (!is_integer(call.input(operand).dtype())) {
    fail(OD_WRONG_TYPE, "operand ", operand, " holds the indices, so it must be an integer, not ",
         name_of(call.input(operand).dtype()));
  }
}

void require_choice(const DescView& x, int axis, Ints indices) {
  if (x.extent(axis) == 0 && element_count(indices) > 0) {
    fail(OD_OUT_OF_RANGE, "axis ", axis, " of shape ", x.shape(), " has no index to take");
  }
}

Shape gathered_shape(Inference& call) {
  const DescView indices = call.input(1);
  require_indices(call, 1);
  if (indices.dtype() != DType::kInt32) call.cast_input(1, DType::kInt64);
  const int axis = canonical_axis(call);
  require_choice(call.input(0), axis, indices.shape());
  Shape shape = copy_of(call.input(0).shape());
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return shape;
}

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) {
    fail(OD_INVALID_ARGUMENT, "a size of ", a, " plus ", b, " overflows 64 bits");
  }
  return sum;
}

std::optional<Shape> broadcast(Ints a, Ints b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape shape = copy_of(a);
  for (size_t i = 0, at = a.size() - b.size(); i < b.size(); ++i, ++at) {
    if (shape[at] == 1) shape[at] = b[i];
    if (b[i] != 1 && b[i] != shape[at]) return std::nullopt;
  }
  return shape;
}

bool broadcasts_to(Ints from, Ints to) {
  const std::optional<Shape> both = broadcast(from, to);
  return both && std::ranges::equal(*both, to);
}

DType unify(Inference& call, Domain domain, int first) {
  DType dtype = DType::kBool;
  for (int i = first; i < call.input_count() && domain != Domain::kBool; ++i) {
    const DType own = call.input(i).dtype();
    if (domain != Domain::kFloats || is_float(own)) dtype = promote(dtype, own);
  }
  if (domain == Domain::kFloats && !is_float(dtype)) dtype = DType::kFloat32;
  if (domain == Domain::kNumbers && dtype == DType::kBool) {
    fail(OD_WRONG_TYPE, "it takes numbers, not only bool; cast an operand");
  }
  if ((domain == Domain::kIntegers && !is_integer(dtype)) ||
      (domain == Domain::kIntegersOrBool && is_float(dtype))) {
    fail(OD_WRONG_TYPE, "it takes integers, not ", name_of(dtype), "; cast the operands");
  }
  for (int i = first; i < call.input_count(); ++i) call.cast_input(i, dtype);
  return dtype;
}

}  // namespace opdock::ops
