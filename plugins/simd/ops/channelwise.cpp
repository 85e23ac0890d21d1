#include "simd/ops/channelwise.hpp"

#include "common/cost.hpp"
#include "common/long_sums.hpp"
#include "simd/gemm/product.hpp"

namespace opdock::simd::linear {
namespace {

using Weights = std::optional<DescView>;

Along choose_lanes(const Signature& call, const DescView& x, const DescView& y) {
  const int last = x.rank() - 1;
  if (x.is_blocked() || y.is_blocked()) return Along::kChannels;
  if (x.stride(1) == 1 && y.stride(1) == 1) return Along::kChannels;
  if (call.op() == "conv_transpose") return Along::kNothing;
  const bool lines = x.stride(last) == 1 && y.stride(last) == 1 && y.extent(last) > 2;
  return lines && call.ints("stride").back() <= 2 ? Along::kWidth : Along::kNothing;
}

std::vector<Sweep::Channels> list_channels(const DescView& x, const Weights& w, const DescView& y) {
  const int lanes = lanes_of(x.dtype());
  const Offsets next{1, w ? 1 : 0, 1, 1};
  std::vector<Sweep::Channels> runs;
  for (int64_t c = 0; c < x.extent(1); ++c) {
    const Offsets at{x.offset(1, c), w ? w->offset(0, c) : 0, y.offset(1, c), c};
    if (runs.empty() || runs.back().count == lanes ||
        runs.back().origin + next * runs.back().count != at) {
      runs.push_back({at, 0});
    }
    ++runs.back().count;
  }
  return runs;
}

Sweep::Width width_of(const common::WindowAxis& axis, Fold fold, bool count_padding) {
  Sweep::Width width{axis.input, axis.output, axis.stride, axis.before};
  if (fold != Fold::kMean) return width;
  width.divisors.assign(axis.output + kMaxVectorBytes, 1);
  for (int64_t i = 0; i < axis.output; ++i) {
    width.divisors[i] = count_padding ? axis.taps_before(i, axis.input + axis.after)
                                      : axis.taps_before(i, axis.input) - axis.taps_before(i, 0);
  }
  return width;
}

Sweep sweep_of(const Signature& call, const DescView& x, const Weights& w, const DescView& y) {
  Sweep sweep;
  sweep.fold = w ? Fold::kWeightedSum : call.op() == "max_pool" ? Fold::kMax : Fold::kMean;
  sweep.along = choose_lanes(call, x, y);
  Grid leading;
  leading.add(y.extent(0), {.x = x.stride(0), .y = y.stride(0)});
  if (sweep.along == Along::kChannels) {
    sweep.channels = list_channels(x, w, y);
    // With channels last, a short block keeps a window's neighbours in the cache.
    if (!x.is_blocked()) sweep.block = 8;
  } else {
    leading.add(y.extent(1), {x.stride(1), w ? w->stride(0) : 0, y.stride(1), 1});
    sweep.channels.push_back({{}, 1});
  }

  const bool count_padding = sweep.fold == Fold::kMean && call.flag("count_padding");
  if (call.op() == "conv_transpose") {
    Windows windows = cut_spread_windows(call, leading, x, *w, y);
    sweep.regions = std::move(windows.regions);
    sweep.tap_step = windows.tap_step;
    return sweep;
  }
  std::vector<common::WindowAxis> window = common::window_of(call);
  const common::WindowAxis last = window.back();
  if (sweep.along == Along::kWidth) window.pop_back();
  Windows windows = cut_windows(window, leading, x, w, y, count_padding);
  sweep.regions = std::move(windows.regions);
  sweep.tap_step = windows.tap_step;
  if (sweep.along == Along::kWidth) {
    sweep.width = width_of(last, sweep.fold, count_padding);
    sweep.tap_step[2] = {.x = last.dilation, .w = w ? w->strides().back() : 0};
    for (Region& region : sweep.regions) region.taps[2] = last.taps;
  }
  return sweep;
}

void list_taps(Sweep& sweep) {
  for (const Region& region : sweep.regions) {
    const auto [planes, lines, columns] = region.taps;
    sweep.tap_tables.resize(std::max(std::ssize(sweep.tap_tables), planes + 1));
    auto& tables = sweep.tap_tables[planes];
    tables.resize(std::max(std::ssize(tables), lines + 1));
    for (int64_t i = std::ssize(tables[lines]); i < region.tap_count(); ++i) {
      const Offsets at = sweep.tap_step[2] * (i / lines / planes) +
                         sweep.tap_step[0] * (i / lines % planes) + sweep.tap_step[1] * (i % lines);
      tables[lines].push_back({at.x, at.w});
    }
  }
}

double serial_ns(const Signature& call, const Sweep& sweep) {
  const bool wide = sweep.along == Along::kWidth;
  const int64_t vectors = wide ? ceil_div(sweep.width.output, lanes_of(call.output().dtype()))
                               : std::ssize(sweep.channels);
  const bool narrow =
      sweep.channels.front().count * size_of(call.output().dtype()) < kMaxVectorBytes;
  const double tap_cycles = wide     ? 2.0 + 2 * static_cast<double>(sweep.width.stride)
                            : narrow ? 1.2
                                     : 2;
  constexpr double kWindowCycles = 10;
  double cycles = 0;
  for (const Region& region : sweep.regions) {
    // A window on its own waits for each of its taps in turn.
    const double each = std::max(tap_cycles, region.positions.size() < 4 ? 4.0 : 0);
    cycles += static_cast<double>(region.positions.size() * vectors) *
              (static_cast<double>(region.tap_count()) * each + kWindowCycles);
  }
  return std::max(cycles_ns(call.machine(), cycles),
                  common::traffic_ns(call.machine(), 2.0 * call.output().bytes()));
}

// A pool writes whole vectors of channels, so it can turn channels-last into blocks for nothing. A
// plan may want that, since concats onto blocks need no copy. Alone, a call keeps its layout.
void offer_blocks(Query& query, const DescView& x, Offer offer) {
  constexpr double kReluctance = 1.01;
  const DescView y = query.output();
  const int lanes = lanes_of(y.dtype());
  if (y.has_layout() || x.is_blocked() || x.stride(1) != 1 || y.extent(1) % lanes != 0) return;
  const Desc blocked = Desc::dense(y, Layout::channel_blocked(y.rank(), lanes));
  if (blocked.is_dense(x.layout())) return;
  offer.outputs = {blocked};
  offer.cost_ns *= kReluctance;
  query.offer(offer);
}

}  // namespace

void Channelwise::query(Query& query) {
  if (!accept_dtype(query)) return;
  const Ints taps =
      query.input_count() > 1 ? query.input(1).shape().subspan(2) : query.ints("window");
  if (query.op() != "max_pool" && element_count(taps) > common::kLongestPlainSum) {
    return query.decline("it sums at most ", common::kLongestPlainSum, " taps");
  }
  const Desc x = or_plain(query.input(0), 1);
  const Desc y = window_output(query, x);
  Offer offer{.flags = OD_OFFER_REAL_TIME, .inputs = {x}, .outputs = {y}};
  std::optional<Desc> weights;
  if (query.input_count() > 1) {
    const DescView w = query.input(1);
    if (w.extent(1) != 1 || w.extent(0) != x.extent(1) || y.extent(1) != x.extent(1) ||
        query.integer("groups") != x.extent(1)) {
      return query.decline("it needs one group and one filter for each channel");
    }
    weights =
        choose_lanes(query, x, y) == Along::kChannels ? packed_filters(w) : or_plain(w, kNoAxis);
    offer.inputs = {x, weights, dense_bias(query)};
  }
  const Sweep sweep = sweep_of(query, x, weights ? Weights(weights->get()) : std::nullopt, y);
  offer.cost_ns = common::threaded_ns(query.machine(), serial_ns(query, sweep));
  query.offer(offer);
  if (!weights) offer_blocks(query, x, std::move(offer));
}

Channelwise::Channelwise(const Signature& call)
    : sweep_(sweep_of(call, call.input(0),
                      call.input_count() > 1 ? Weights(call.input(1)) : std::nullopt,
                      call.output())),
      padding_(call.output()),
      tasks_(common::threads_for(call.machine(), serial_ns(call, sweep_))) {
  list_taps(sweep_);
  if (call.output().dtype() == DType::kFloat32) {
    float_loop_ = sweep_loop<float>();
  } else {
    double_loop_ = sweep_loop<double>();
  }
}

int64_t Channelwise::prepared_bytes() const {
  size_t bytes = std::span(sweep_.regions).size_bytes() + std::span(sweep_.channels).size_bytes() +
                 std::span(sweep_.width.divisors).size_bytes();
  for (const auto& tables : sweep_.tap_tables) {
    for (const auto& table : tables) bytes += std::span(table).size_bytes();
  }
  return static_cast<int64_t>(bytes);
}

void Channelwise::run(const Frame& frame) const {
  frame.parallel_for(tasks_, [&](int task) {
    if (float_loop_ != nullptr) {
      float_loop_(sweep_, operands_of<float>(frame), task, tasks_);
    } else {
      double_loop_(sweep_, operands_of<double>(frame), task, tasks_);
    }
  });
  padding_.clear(frame.output());
}

}  // namespace opdock::simd::linear
