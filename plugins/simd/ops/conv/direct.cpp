#include "simd/ops/conv/direct.hpp"

#include "common/conv_cost.hpp"

namespace opdock::simd::linear {
namespace {

Product product_of(const Signature& call, const DescView& x, const DescView& w, const DescView& y) {
  Grid images;
  images.add(y.extent(0), {.x = x.stride(0), .y = y.stride(0)});
  if (call.op() == "conv_transpose") {
    return {.batch = {},
            .windows = cut_spread_windows(call, images, x, w, y),
            .groups = call.integer("groups"),
            .x_channel = {x, 1},
            .w_channel = {w, 0},
            .w_filter = {w, 1},
            .y_filter = {y, 1},
            .is_transposed = true};
  }
  return {.batch = {},
          .windows = cut_windows(common::window_of(call, x, w.shape().subspan(2)), images, x, w, y),
          .groups = call.integer("groups"),
          .x_channel = {x, 1},
          .w_channel = {w, 1},
          .w_filter = {w, 0},
          .y_filter = {y, 1}};
}

// The weights with the taps outside, and either the channels or blocks of filters innermost.
Desc by_taps(const DescView& weight, int filter_axis, bool in_blocks) {
  Layout layout = Layout::channels_last(weight.rank());
  if (filter_axis == 1) std::swap(layout.order.front(), layout.order.back());
  if (in_blocks) layout.tiles.push_back({filter_axis, kPackedFilters});
  return Desc::dense(weight, layout);
}

// As measured: each phase of a stride makes a pass of its own over a result that overflows the
// cache.
double slowdown_in_phases(const Signature& call) {
  const bool has_phases =
      call.op() == "conv_transpose" && std::ranges::max(call.ints("stride")) > 1;
  return has_phases && call.output().bytes() > call.machine().l2_bytes ? 1.5 : 1;
}

}  // namespace

void DirectConv::query(Query& query) {
  if (!accept_dtype(query)) return;
  const Roles roles(query);
  if (roles.scale >= 0) return query.decline("it does not scale its input");
  if (roles.slope >= 0) return query.decline("it has no prelu");
  const Desc x = or_plain(query.input(roles.x), 1);
  const DescView w = query.input(roles.weight);
  Desc y = window_output(query, x);
  const auto offer = [&](const Desc& weights) {
    Offer made{
        .cost_ns = choose_strategy(product_of(query, x, weights, y), query.machine()).cost_ns *
                   common::slowdown_in_batches(query.machine(), weights, y) *
                   slowdown_in_phases(query),
        .flags = OD_OFFER_REAL_TIME | (roles.residual >= 0 ? OD_OFFER_IN_PLACE : 0),
        .inputs = {x, weights},
        .outputs = {y}};
    if (roles.residual >= 0) made.inputs.insert(made.inputs.begin(), y);
    if (roles.bias >= 0) made.inputs.emplace_back(Desc::plain(query.input(roles.bias)));
    query.offer(made);
  };
  const int filter_axis = query.op() == "conv_transpose" ? 1 : 0;
  const int64_t filters = y.extent(1) / query.integer("groups");
  const int64_t channels = x.extent(1) / query.integer("groups");
  if (blocked_only_on(w, filter_axis)) offer(Desc(w));
  offer(by_taps(w, filter_axis, true));
  // Too few filters to fill a vector: take vectors of channels instead.
  const int lanes = lanes_of(w.dtype());
  if (filters < lanes && channels >= lanes) offer(by_taps(w, filter_axis, false));
  // A plan may do better with filters side by side, since whole vectors are then stored.
  if (query.op().starts_with("simd.") && !query.output().has_layout() && !y.is_blocked() &&
      lanes > 1 && filters % lanes == 0) {
    y = Desc::dense(y, Layout::channel_blocked(y.rank(), lanes));
    offer(packed_filters(w));
  }
}

DirectConv::DirectConv(const Signature& call)
    : multiplier_(product_of(call, call.input(Roles(call).x), call.input(Roles(call).weight),
                             call.output()),
                  call),
      padding_(call.output()) {}

}  // namespace opdock::simd::linear
