// Direct convolution, which reads just its taps from any window of any layout.
#include "simd/gemm/direct.hpp"

#include "common/conv_cost.hpp"
#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {
namespace {

// The weights with the taps outside, and either the channels or blocks of filters innermost.
Desc by_taps(const DescView& weight, int filter_axis, bool in_blocks) {
  Layout layout = Layout::channels_last(weight.rank());
  if (filter_axis == 1) std::swap(layout.order.front(), layout.order.back());
  if (in_blocks) layout.tiles.push_back({filter_axis, kPackedFilters});
  return Desc::dense(weight, layout);
}

double slowdown_in_phases(const Signature& call) {
  const bool has_phases =
      call.op() == "conv_transpose" && std::ranges::max(call.ints("stride")) > 1;
  return has_phases && call.output().bytes() > call.machine().l2_bytes ? cost::kPhasesSlowdown : 1;
}

// One position uses each weight once, and a tile reads them as several short streams.
double slowdown_in_stripes(const Signature& call, const DescView& weights) {
  const bool is_one_position = call.output().elements() == call.output().extent(1);
  return is_one_position && weights.bytes() > call.machine().l2_bytes / 4 ? cost::kStripedSlowdown
                                                                          : 1;
}

class DirectConv : public DirectGemm {
 public:
  static void query(Query& query) {
    if (!accept_dtype(query)) return;
    const Layer layer(query);
    if (layer.prologue.exists()) return query.decline("it does not scale its input");
    const Epilogue epilogue = layer.make_epilogue();
    const Desc x = or_plain(query.input(layer.x), 1);
    const DescView w = query.input(layer.weight);
    Desc y = window_output(query, x);
    const auto offer = [&](const Desc& weights) {
      Offer made = layer.offer(epilogue, x, weights, y);
      made.cost_ns =
          choose_strategy(layer.product(x, weights, y), query.machine(), epilogue.serial_ns(query))
              .cost_ns *
          common::slowdown_in_batches(query.machine(), weights, y) * slowdown_in_phases(query) *
          slowdown_in_stripes(query, weights);
      query.offer(made);
    };
    const int filter_axis = query.op() == "conv_transpose" ? 1 : 0;
    const int64_t filters = layer.filters / layer.groups;
    if (blocked_only_on(w, filter_axis)) offer(Desc(w));
    offer(by_taps(w, filter_axis, true));
    // Too few filters to fill a vector: take vectors of channels instead.
    const int lanes = lanes_of(w.dtype());
    if (filters < lanes && layer.channels / layer.groups >= lanes)
      offer(by_taps(w, filter_axis, false));
    // A plan may do better with filters side by side, since whole vectors are then stored.
    if (layer.is_fused && layer.groups > 1 && !query.output().has_layout() && !y.is_blocked() &&
        lanes > 1 && filters % lanes == 0) {
      y = Desc::dense(y, Layout::channel_blocked(y.rank(), lanes));
      offer(packed_filters(w, kPackedFilters));
    }
  }

  explicit DirectConv(const Signature& call) : DirectConv(call, Layer(call)) {}

  void run(const Frame& frame) const {
    DirectGemm::run(frame);
    padding_.clear(frame.output());
  }

 private:
  DirectConv(const Signature& call, const Layer& layer)
      : DirectGemm(call, layer.x, layer.product(), layer.make_epilogue()),
        padding_(call.output()) {}

  ChannelPadding padding_;
};

}  // namespace

void add_direct_convolutions(Registrar& registrar) {
  for (const char* op : {"conv", "conv_transpose", "simd.conv", "simd.conv_add"})
    registrar.add_kernel<DirectConv>(op, "direct");
}

}  // namespace opdock::simd
