#include "simd/linear/conv.hpp"

#include "common/conv_cost.hpp"

namespace opdock::simd::linear {
namespace {

Product product_of(const Signature& call, const DescView& x, const DescView& w, const DescView& y) {
  Grid images;
  images.add(y.extent(0), {.x = x.stride(0), .y = y.stride(0)});
  return {.batch = {},
          .windows = cut_windows(common::window_of(call, x, w.shape().subspan(2)), images, x, w, y),
          .groups = call.integer("groups"),
          .x_channel = {x, 1},
          .w_channel = {w, 1},
          .w_filter = {w, 0},
          .y_filter = {y, 1}};
}

}  // namespace

void DirectConv::query(Query& query) {
  if (!accept_dtype(query)) return;
  const Roles roles(query);
  if (roles.scale >= 0) return query.decline("it does not scale its input");
  const Desc x = or_plain(query.input(roles.x), 1);
  const DescView w = query.input(roles.weight);
  Desc y = window_output(query, x);
  const auto offer = [&](const Desc& weights) {
    Offer made{
        .cost_ns = choose_strategy(product_of(query, x, weights, y), query.machine()).cost_ns *
                   common::slowdown_in_batches(query.machine(), weights, y),
        .flags = OD_OFFER_REAL_TIME | (roles.residual >= 0 ? OD_OFFER_IN_PLACE : 0),
        .inputs = {x, weights},
        .outputs = {y}};
    if (roles.residual >= 0) made.inputs.insert(made.inputs.begin(), y);
    if (roles.bias >= 0) made.inputs.emplace_back(Desc::plain(query.input(roles.bias)));
    query.offer(made);
  };
  if (blocked_only_on(w, 0)) offer(Desc(w));
  offer(packed_filters(w));
  // Too few filters to fill a vector: take vectors of channels instead.
  const int lanes = lanes_of(w.dtype());
  if (w.extent(0) / query.integer("groups") < lanes && w.extent(1) >= lanes) {
    offer(Desc::dense(w, Layout::channels_last(w.rank())));
  }
  // A plan may do better with filters side by side, since whole vectors are then stored.
  if (query.op() != "conv" && !query.output().has_layout() && !y.is_blocked() && lanes > 1 &&
      w.extent(0) / query.integer("groups") % lanes == 0) {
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
