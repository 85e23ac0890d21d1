// Depthwise convolution, max_pool and avg_pool: each channel on its own, in any layout.
#include "simd/micro/sweep.hpp"
#include "simd/ops/conv/layer.hpp"
#include "simd/ops/conv/sliding.hpp"

namespace opdock::simd {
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

Sweep::Width width_of(const common::WindowAxis& axis, Pooling pooling, bool count_padding) {
  Sweep::Width width{axis.input, axis.output, axis.stride, axis.before};
  if (pooling != Pooling::kMean) return width;
  width.divisors.assign(axis.output + kMostVectorBytes, 1);
  for (int64_t i = 0; i < axis.output; ++i) {
    width.divisors[i] = count_padding ? axis.taps_before(i, axis.input + axis.after)
                                      : axis.taps_before(i, axis.input) - axis.taps_before(i, 0);
  }
  return width;
}

Sweep sweep_of(const Signature& call, const DescView& x, const Weights& w, const DescView& y) {
  Sweep sweep;
  sweep.pooling = w                         ? Pooling::kWeightedSum
                  : call.op() == "max_pool" ? Pooling::kMax
                                            : Pooling::kMean;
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

  const bool count_padding = sweep.pooling == Pooling::kMean && call.flag("count_padding");
  if (call.op() == "conv_transpose") {
    Windows windows = cut_spread_windows(call, leading, x, *w, y);
    sweep.regions = std::move(windows.regions);
    sweep.tap_step = windows.tap_step;
    return sweep;
  }
  std::vector<common::WindowAxis> window =
      common::window_of(call, x, w ? w->shape().subspan(2) : call.ints("window"));
  const common::WindowAxis last = window.back();
  if (sweep.along == Along::kWidth) window.pop_back();
  Windows windows = cut_windows(window, leading, x, w, y, count_padding);
  sweep.regions = std::move(windows.regions);
  sweep.tap_step = windows.tap_step;
  if (sweep.along == Along::kWidth) {
    sweep.width = width_of(last, sweep.pooling, count_padding);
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

double sweep_ns(const Signature& call, const Sweep& sweep) {
  const bool wide = sweep.along == Along::kWidth;
  const int64_t vectors = wide ? ceil_div(sweep.width.output, lanes_of(call.output().dtype()))
                               : std::ssize(sweep.channels);
  const double tap_cycles = cost::kSweptTapCycles * (wide ? 1 + sweep.width.stride : 1);
  double cycles = 0;
  for (const Region& region : sweep.regions) {
    // A window on its own waits for each of its taps in turn.
    const double each =
        std::max(tap_cycles, region.positions.size() < 4 ? cost::kMultiplyLatency : 0);
    cycles += static_cast<double>(region.positions.size() * vectors) *
              (static_cast<double>(region.tap_count()) * each + cost::kWindowCycles);
  }
  return std::max(cycles_ns(call.machine(), cycles),
                  common::traffic_ns(call.machine(), 2.0 * call.output().bytes()));
}

// A pool writes whole vectors of channels, so it can turn channels-last into blocks for nothing. A
// plan may want that, since concats onto blocks need no copy. Alone, a call keeps its layout.
void offer_blocks(Query& query, const DescView& x, Offer offer) {
  const DescView y = query.output();
  const int lanes = lanes_of(y.dtype());
  if (y.has_layout() || x.is_blocked() || x.stride(1) != 1 || y.extent(1) % lanes != 0) return;
  const Desc blocked = Desc::dense(y, Layout::channel_blocked(y.rank(), lanes));
  if (blocked.is_dense(x.layout())) return;
  offer.outputs = {blocked};
  offer.cost_ns *= cost::kReluctance;
  query.offer(offer);
}

Epilogue channelwise_epilogue(const Signature& call) {
  if (call.input_count() == 1) return {call, {}, {.first_operand = 1}, call.output().shape()};
  return Layer(call).make_epilogue();
}

class Channelwise {
 public:
  static void query(Query& query) {
    if (!accept_dtype(query)) return;
    const Ints taps =
        query.input_count() > 1 ? query.input(1).shape().subspan(2) : query.ints("window");
    if (query.op() != "max_pool" && element_count(taps) > common::kLongestPlainSum)
      return query.decline("it sums at most ", common::kLongestPlainSum, " taps");
    const Desc x = or_plain(query.input(0), 1);
    const Desc y = window_output(query, x);
    if (query.input_count() > 1) return offer_convolution(query, x, y);
    const Offer offer{.cost_ns = common::threaded_ns(
                          query.machine(), sweep_ns(query, sweep_of(query, x, std::nullopt, y))),
                      .flags = OD_OFFER_REAL_TIME,
                      .inputs = {x},
                      .outputs = {y}};
    query.offer(offer);
    offer_blocks(query, x, offer);
  }

  explicit Channelwise(const Signature& call)
      : epilogue_(channelwise_epilogue(call)), padding_(call.output()) {
    const Weights weights = call.input_count() > 1 ? Weights(call.input(1)) : std::nullopt;
    if (weights && SlidingDepthwise::takes(call, call.input(0), call.output())) {
      sliding_.emplace(call, std::move(epilogue_));
      return;
    }
    bias_ = weights ? Roles(call).epilogue.bias : -1;
    epilogue_.prepare(call, Epilogue::Registers::kNone);
    sweep_ = sweep_of(call, call.input(0), weights, call.output());
    list_taps(sweep_);
    tasks_ =
        common::threads_for(call.machine(), sweep_ns(call, sweep_) + epilogue_.serial_ns(call));
    if (call.output().dtype() == DType::kFloat32) {
      float_loop_ = sweep_loop<float>();
    } else {
      double_loop_ = sweep_loop<double>();
    }
  }

  int64_t prepared_bytes() const {
    size_t bytes = std::span(sweep_.regions).size_bytes() +
                   std::span(sweep_.channels).size_bytes() +
                   std::span(sweep_.width.divisors).size_bytes();
    for (const auto& tables : sweep_.tap_tables) {
      for (const auto& table : tables) bytes += std::span(table).size_bytes();
    }
    return static_cast<int64_t>(bytes);
  }

  void run(const Frame& frame) const {
    if (sliding_) return sliding_->run(frame);
    frame.parallel_for(tasks_, [&](int task) {
      float_loop_ != nullptr ? run_share(frame, float_loop_, task)
                             : run_share(frame, double_loop_, task);
    });
    padding_.clear(frame.output());
  }

 private:
  static void offer_convolution(Query& query, const Desc& x, const Desc& y) {
    const Layer layer(query);
    const DescView w = query.input(1);
    if (w.extent(1) != 1 || w.extent(0) != layer.channels || layer.filters != layer.channels ||
        layer.groups != layer.channels)
      return query.decline("it needs one group and one filter for each channel");
    if (layer.prologue.exists()) return query.decline("it does not scale its input");
    offer_in(query, layer, x, y);
    // Fusions are weighed before layouts are chosen, so a plain image must show the fast way too.
    if (query.output().has_layout() || choose_lanes(query, x, y) == Along::kChannels) return;
    const Desc last = Desc::dense(x, Layout::channels_last(w.rank()));
    const Desc result = window_output(query, last);
    if (layer.channels >= gemm_target().panels.lanes &&
        SlidingDepthwise::takes(query, last, result))
      offer_in(query, layer, last, result);
  }

  static void offer_in(Query& query, const Layer& layer, const Desc& x, const Desc& y) {
    const DescView w = query.input(1);
    const Epilogue epilogue = layer.make_epilogue();
    const Desc weights = choose_lanes(query, x, y) == Along::kChannels
                             ? packed_filters(w, kPackedFilters)
                             : or_plain(w, kNoAxis);
    const double serial_ns = SlidingDepthwise::takes(query, x, y)
                                 ? SlidingDepthwise::serial_ns(query)
                                 : sweep_ns(query, sweep_of(query, x, Weights(weights.get()), y));
    Offer offer = layer.offer(epilogue, x, weights, y);
    offer.cost_ns = cost::kLayerCallNs +
                    common::threaded_ns(query.machine(), serial_ns + epilogue.serial_ns(query));
    query.offer(offer);
  }

  template <class T>
  void run_share(const Frame& frame, SweepLoop<T> loop, int task) const {
    const Operands<T> data{frame.input<T>(0), frame.input_count() > 1 ? frame.input<T>(1) : nullptr,
                           frame.output<T>(), bias_ >= 0 ? frame.input<T>(bias_) : nullptr};
    Offsets rows[kSweepBlock];
    for (const Region& region : sweep_.regions) {
      const Interval mine = Interval{0, region.positions.size()}.share(task, tasks_);
      for (int64_t first = mine.begin; first < mine.end; first += sweep_.block) {
        const int64_t count = std::min(sweep_.block, mine.end - first);
        region.positions.list(region.origin, {first, first + count}, rows);
        loop(sweep_, region, data, rows, count);
        if (epilogue_.has_program()) run_program(frame, {rows, rows + count});
      }
    }
  }

  void run_program(const Frame& frame, std::span<const Offsets> rows) const {
    const DescView desc = frame.output_desc();
    auto* y = frame.output<float>();
    std::array<int64_t, kSweepBlock> starts;
    if (sweep_.along == Along::kChannels) {
      std::ranges::transform(rows, starts.begin(), &Offsets::y);
      return epilogue_.apply(frame,
                             {y, {starts.data()}, {0, std::ssize(rows)}, {0, desc.extent(1)}});
    }
    // Each row is then some results of one channel, side by side.
    const int64_t length = sweep_.along == Along::kWidth ? sweep_.width.output : 1;
    for (const Offsets& row : rows) {
      const int64_t start = row.y - desc.offset(1, row.bias);
      epilogue_.apply(frame, {y, {.step = 1}, {start, start + length}, {row.bias, row.bias + 1}});
    }
  }

  Epilogue epilogue_;
  ChannelPadding padding_;
  std::optional<SlidingDepthwise> sliding_;  // which then does all the work
  Sweep sweep_;
  int bias_ = -1;
  int tasks_ = 1;
  SweepLoop<float> float_loop_ = nullptr;  // one of the two is set
  SweepLoop<double> double_loop_ = nullptr;
};

}  // namespace

void add_channelwise_kernels(Registrar& registrar) {
  for (const char* op : {"conv", "conv_transpose", "simd.conv"})
    registrar.add_kernel<Channelwise>(op, "depthwise");
  for (const char* op : {"max_pool", "avg_pool"}) registrar.add_kernel<Channelwise>(op, "direct");
}

}  // namespace opdock::simd
