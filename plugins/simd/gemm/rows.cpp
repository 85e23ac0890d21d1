#include "simd/gemm/rows.hpp"

namespace opdock::simd {
namespace {

int64_t stride_in(const Rows& rows, const DescView& operand, int axis) {
  const int own = axis + operand.rank() - static_cast<int>(rows.shape.size());
  return own < 0 ? 0 : operand.stride(own);
}

}  // namespace

bool Rows::takes(Ints operand) const {
  const auto fits = [](int64_t extent, int64_t whole) { return extent == 1 || extent == whole; };
  return operand.size() <= shape.size() &&
         std::ranges::equal(operand, Ints(shape).last(operand.size()), fits);
}

bool Rows::has_step(const DescView& operand, int64_t step) const {
  if (!operand.has_layout() || operand.is_opaque() || operand.is_blocked()) return false;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= first_axis; step *= shape[axis--]) {
    if (shape[axis] > 1 && stride_in(*this, operand, axis) != step) return false;
  }
  return true;
}

Desc Rows::contiguous(const DescView& operand) const {
  return has_step(operand, 1) ? Desc(operand) : Desc::plain(operand);
}

RowStarts::RowStarts(const DescView& operand, const Rows& rows) {
  for (int axis = rows.first_axis - 1; axis >= 0; --axis) {
    const Axis next{rows.shape[axis], stride_in(rows, operand, axis)};
    if (next.extent <= 1) continue;
    if (outer_.extent == 1) {
      outer_ = next;
    } else if (next.stride == outer_.stride * outer_.extent) {
      outer_.extent *= next.extent;
    } else {
      inner_.push_back(std::exchange(outer_, next));
    }
  }
}

}  // namespace opdock::simd
