// Convolutions with few positions, as in a stream.
#include "simd/gemm/script.hpp"
#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {
namespace {

class ThinConv : public Script {
 public:
  static void query(Query& query) {
    const Layer layer(query);
    if (layer.prologue.exists()) return query.decline("it does not scale its input");
    const std::optional<Cut> cut = cut_of(query, layer);
    if (!cut) return query.decline("it takes small layers, whose groups fill its vectors");

    const Epilogue epilogue = layer.make_epilogue();
    const DescView y = query.output();
    const Layout channels_last = Layout::channels_last(y.rank());
    const DescView given = query.input(layer.x);
    const bool is_usable =
        blocked_only_on(given, kNoAxis) && (!cut->needs_adjacent_channels || given.stride(1) == 1);
    const Desc x = is_usable ? Desc(given) : Desc::dense(given, channels_last);
    const Desc weights = packed_filters(query.input(layer.weight), cut->width);
    const auto offer = [&](const Desc& result) {
      Offer made = layer.offer(epilogue, x, weights, result);
      made.cost_ns = cut->serial_ns(layer.product(x, weights, result), query.machine()) +
                     epilogue.serial_ns(query);
      query.offer(made);
    };
    const bool is_required = blocked_only_on(y, kNoAxis);
    if (is_required) offer(Desc(y));
    if (!is_required || y.stride(1) > 1) offer(Desc::dense(y, channels_last));
  }

  explicit ThinConv(const Signature& call) : ThinConv(call, Layer(call)) {}

 private:
  ThinConv(const Signature& call, const Layer& layer)
      : Script(call, layer.x, layer.product(), cut_of(call, layer).value(), layer.make_epilogue()) {
  }

  static std::optional<Cut> cut_of(const Signature& call, const Layer& layer) {
    int64_t rows = layer.images;
    for (const common::WindowAxis& axis : layer.window) {
      const int64_t at_edges =
          ceil_div(axis.before, axis.stride) + ceil_div(axis.after, axis.stride);
      rows *= std::max<int64_t>(axis.output - at_edges, 1);
    }
    return Cut::of(call.input(layer.weight), call.output(), rows, layer.groups, layer.channels,
                   layer.filters);
  }
};

}  // namespace

void add_thin_convolutions(Registrar& registrar) {
  for (const char* op : kFusedConvolutions) registrar.add_kernel<ThinConv>(op, "thin");
}

}  // namespace opdock::simd
