#include "simd/linear/conv.hpp"

namespace opdock::simd::linear {
namespace {

Product product_of(const Signature& call, const DescView& x, const DescView& w, const DescView& y) {
  Grid images;
  images.add(y.extent(0), {.x = x.stride(0), .y = y.stride(0)});
  return {.batch = {},
          .windows = cut_windows(common::window_of(call), images, x, w, y),
          .groups = call.integer("groups"),
          .x_channel = {x, 1},
          .w_channel = {w, 1},
          .w_filter = {w, 0},
          .y_filter = {y, 1}};
}

}  // namespace

void DirectConv::query(Query& query) {
  if (!accept_dtype(query)) return;
  const Desc x = or_plain(query.input(0), 1);
  const DescView w = query.input(1);
  const Desc y = window_output(query, x);
  const auto offer = [&](const Desc& weights) {
    const Product product = product_of(query, x, weights, y);
    query.offer({.cost_ns = choose_strategy(product, query.machine()).cost_ns,
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {x, weights, dense_bias(query)},
                 .outputs = {y}});
  };
  if (blocked_only_on(w, 0)) offer(Desc(w));
  offer(packed_filters(w));
  // Too few filters to fill a vector: take vectors of channels instead.
  const int lanes = lanes_of(w.dtype());
  if (w.extent(0) / query.integer("groups") < lanes && w.extent(1) >= lanes) {
    offer(Desc::dense(w, Layout::channels_last(w.rank())));
  }
}

DirectConv::DirectConv(const Signature& call)
    : multiplier_(product_of(call, call.input(0), call.input(1), call.output()), call.machine()),
      padding_(call.output()) {}

}  // namespace opdock::simd::linear
