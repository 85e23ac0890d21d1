// A convolution as one matrix product with packed weights, whose rows are its windows.
#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {
namespace {

class PanelConv : public PackedGemm {
 public:
  static void query(Query& query) {
    const Layer layer(query);
    if (!layer.accept_for_panels(query, !layer.prologue.exists())) return;
    const Epilogue epilogue = layer.make_epilogue();
    const Desc weights = packed_filters(query.input(layer.weight), width_of(layer, query));
    const auto offer = [&](const Desc& x, const Desc& y, double reluctance) {
      Offer made = layer.offer(epilogue, x, weights, y);
      made.cost_ns = reluctance * Blocking(layer.product(x, weights, y), layer.prologue,
                                           query.machine(), epilogue.serial_ns(query))
                                      .cost_ns;
      query.offer(made);
    };
    const DescView given = query.input(layer.x);
    const DescView y = query.output();
    if (layer.groups > 1) {
      const auto with_channels_last = [](const DescView& desc) {
        return desc.has_layout() && blocked_only_on(desc, kNoAxis) && desc.stride(1) == 1
                   ? Desc(desc)
                   : Desc::dense(desc, Layout::channels_last(desc.rank()));
      };
      return offer(with_channels_last(given), with_channels_last(y), 1);
    }
    const auto result_for = [&](const Desc& x) {
      return in_channel_vectors(y.has_layout() ? Desc(y) : Desc::dense(y, x.layout()));
    };
    const Desc in_vectors = in_channel_vectors(given);
    const bool is_narrow = layer.channels < gemm_target().panels.lanes;
    if (layer.prologue.exists() || !is_narrow || in_vectors == Desc(given))
      offer(in_vectors, result_for(in_vectors), 1);
    if (layer.prologue.exists() || in_vectors == Desc(given)) return;

    // The first layer of a network reads its picture as it is, and may give either layout.
    const Desc x = or_plain(given, 1);
    offer(x, result_for(x), 1);
    if (!y.has_layout())
      offer(x, Desc::dense(y, Layout::channels_last(y.rank())), cost::kReluctance);
  }

  explicit PanelConv(const Signature& call) : PanelConv(call, Layer(call)) {}

  void run(const Frame& frame) const {
    PackedGemm::run(frame);
    padding_.clear(frame.output());
  }

 private:
  PanelConv(const Signature& call, const Layer& layer)
      : PackedGemm(call, layer.x, layer.product(), layer.prologue, layer.make_epilogue()),
        padding_(call.output(), gemm_target().panels.lanes) {}

  // The windows at the edges pass by a panel after the others, so it must stay in the cache.
  static int64_t width_of(const Layer& layer, const Signature& call) {
    const TileShapes& shapes = gemm_target().panels;
    const int64_t width = panel_width(shapes, layer.filters / layer.groups);
    // If groups do not fill their panels, all share one, with room to read past the last.
    if (layer.groups > 1) {
      return layer.filters / layer.groups % width == 0 ? width
                                                       : padded_pitch(layer.filters + shapes.lanes);
    }
    const int64_t filter_bytes = call.input(layer.weight).elements() / layer.filters * kFloatBytes;
    const bool has_edges = std::ranges::max(call.ints("padding")) > 0;
    return has_edges && width * filter_bytes > call.machine().l2_bytes / 2
               ? std::min<int64_t>(width, 2 * shapes.lanes)
               : width;
  }

  ChannelPadding padding_;
};

}  // namespace

void add_panel_convolutions(Registrar& registrar) {
  for (const char* op : {"conv", "simd.conv", "simd.conv_add"})
    registrar.add_kernel<PanelConv>(op, "panels");
}

}  // namespace opdock::simd
