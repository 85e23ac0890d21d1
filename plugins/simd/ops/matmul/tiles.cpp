#include "simd/ops/matmul/tiles.hpp"

namespace opdock::simd::linear {
namespace {

// Matrices of `a` that share one of `b` are just more rows.
Product product_of(const DescView& a, const DescView& b, const DescView& y) {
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

// Column after column, or block of columns after block.
Desc by_columns(const DescView& b, bool blocked) {
  Layout layout = Layout::plain(b.rank());
  std::swap(layout.order[b.rank() - 2], layout.order[b.rank() - 1]);
  if (blocked) layout.tiles.push_back({b.rank() - 1, kPackedFilters});
  return Desc::dense(b, layout);
}

}  // namespace

void Matmul::query(Query& query) {
  if (!accept_dtype(query)) return;
  const DescView b = query.input(1);
  if (query.input(0).rank() < 2 || b.rank() < 2) return query.decline("an operand has rank 1");

  const Desc a = or_plain(query.input(0), query.input(0).rank() - 1);
  const Desc y = or_plain(query.output(), kNoAxis);
  const auto offer = [&](const Desc& weights) {
    query.offer({.cost_ns = choose_strategy(product_of(a, weights, y), query.machine()).cost_ns,
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {a, weights},
                 .outputs = {y}});
  };
  if (blocked_only_on(b, b.rank() - 1)) offer(Desc(b));
  offer(by_columns(b, true));
  if (b.extent(b.rank() - 1) < lanes_of(b.dtype())) offer(by_columns(b, false));
}

Matmul::Matmul(const Signature& call)
    : multiplier_(product_of(call.input(0), call.input(1), call.output()), call) {}

}  // namespace opdock::simd::linear
