#include "simd/ops/matmul/matmul.hpp"

namespace opdock::simd {

Product matrix_product(const DescView& a, const DescView& b, const DescView& y) {
  const int rank = y.rank();
  const auto stride = [&](const DescView& operand, int axis) {
    const int own = axis - rank + operand.rank();
    return own < 0 ? 0 : operand.stride(own);
  };
  Grid batch;
  Region rows;
  for (int axis = 0; axis < rank - 1; ++axis) {
    const Offsets step{stride(a, axis), axis < rank - 2 ? stride(b, axis) : 0, y.stride(axis)};
    (step.w == 0 ? rows.positions : batch).add(y.extent(axis), step);
  }
  return {.batch = batch,
          .windows = {{rows}},
          .groups = 1,
          .x_channel = {a, a.rank() - 1},
          .w_channel = {b, b.rank() - 2},
          .w_filter = {b, b.rank() - 1},
          .y_filter = {y, rank - 1}};
}

Desc by_columns(const DescView& b, int64_t width) {
  Layout layout = Layout::plain(b.rank());
  std::swap(layout.order[b.rank() - 2], layout.order[b.rank() - 1]);
  if (width > 1) layout.tiles.push_back({b.rank() - 1, static_cast<int32_t>(width)});
  return Desc::dense(b, layout);
}

Epilogue matmul_epilogue(const Signature& call, Ints shape) {
  return {
      call, call.op() == "matmul" ? Ints() : call.ints("steps"), {.first_operand = 2}, Rows(shape)};
}

}  // namespace opdock::simd
