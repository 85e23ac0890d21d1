// avg_pool and its gradient. oneDNN's maximum loses NaN, so max_pool is left to other backends.
#include "common/cost.hpp"
#include "onednn/kernels.hpp"

namespace opdock::onednn {
namespace {

// As it is if oneDNN knows its layout; otherwise dense, and channels-last if it has odd blocks.
Layout known_layout(const DescView& x) {
  return to_onednn(Desc::dense(x, x.layout())) ? x.layout() : Layout::channels_last(x.rank());
}

// A pooling from `x` to `y`, be the call that or its gradient, in the layout of the call's input.
class Pooling {
 public:
  explicit Pooling(const Signature& call)
      : is_gradient(call.op() == "avg_pool_gradient"),
        operands{Desc::dense(call.input(0), known_layout(call.input(0))),
                 Desc::dense(call.output(), known_layout(call.input(0)))},
        call_(call),
        window_(window_of(call, x(), call.ints("window"), y())) {}

  // Declines, and returns false, if oneDNN would give other values.
  bool accept(Query& query) const {
    const Ints padding = call_.ints("padding");
    for (size_t i = 0; window_ && i < window_->taps.size(); ++i) {
      if (window_->after[i] > padding[window_->taps.size() + i] && call_.flag("count_padding")) {
        query.decline("oneDNN would count what ceil_mode adds as padding");
      } else if (window_->dilation[i] > 0) {
        query.decline("the window is dilated");
      } else {
        continue;
      }
      return false;
    }
    return accept_sum(query, element_count(call_.ints("window")));
  }

  double serial_ns() const {
    const double taps = static_cast<double>(y().elements()) *
                        static_cast<double>(element_count(call_.ints("window")));
    const double traffic =
        common::traffic_ns(call_.machine(), static_cast<double>(x().bytes() + y().bytes()));
    // Without channels side by side, oneDNN transposes them in its scratchpad.
    const double transposing = x().is_blocked() || x().stride(1) == 1 ? 0 : 3 * traffic;
    const double pass = std::max(common::compute_ns(call_.machine(), 2 * taps, 0.1), traffic);
    return (is_gradient ? 2 : 1) * (pass + transposing);
  }

  std::optional<Division> divide(const dnnl::engine& engine) const {
    if (!window_) return std::nullopt;
    const Activations activations(x(), y());
    const auto describe = [&](const Piece& piece) -> PrimitiveDesc {
      const auto source = activations.describe(part_of(x(), piece.boxes[is_gradient ? 1 : 0]));
      const auto result = activations.describe(part_of(y(), piece.boxes[is_gradient ? 0 : 1]));
      if (!source || !result) return {};
      const PoolDesc forward = pool_desc(engine, is_gradient ? kTraining : kInference, algorithm(),
                                         *source, *result, piece.window);
      if (!is_tuned(forward)) return {};
      const PrimitiveDesc desc = is_gradient
                                     ? pool_backward_desc(forward, algorithm(), piece.window)
                                     : PrimitiveDesc(forward);
      return is_tuned(desc) ? desc : PrimitiveDesc();
    };
    // The gradients of neighbouring rows overlap.
    const WindowCuts cuts{is_gradient ? WindowCuts::Rows::kNever : WindowCuts::Rows::kOfWindows,
                          {{0, 1, x().block(1)}, {1, 1, x().block(1)}}};
    const int threads = common::threads_for(call_.machine(), serial_ns());
    return Division::first_of(ways_to_cut(whole_piece(operands, *window_),
                                          activations.have_channels_last(), cuts, threads),
                              threads, describe);
  }

  bool is_gradient;
  std::array<Desc, 2> operands;  // the call's input and result

 private:
  const Desc& x() const { return operands[is_gradient ? 1 : 0]; }
  const Desc& y() const { return operands[is_gradient ? 0 : 1]; }

  dnnl::algorithm algorithm() const {
    return call_.flag("count_padding") ? dnnl::algorithm::pooling_avg_include_padding
                                       : dnnl::algorithm::pooling_avg_exclude_padding;
  }

  const Signature& call_;
  std::optional<Window> window_;
};

class Pool : public DividedKernel {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    const Pooling pooling(query);
    if (!pooling.accept(query)) return;
    if (!pooling.is_gradient && decline_if_brief(query, pooling.serial_ns())) return;
    const std::optional<Division> division = pooling.divide(engine);
    if (!division) return query.decline("oneDNN has no tuned pooling for it");
    Offer offer = division->offer(query.machine(), pooling.serial_ns());
    offer.inputs = {pooling.operands[0]};
    offer.outputs = {pooling.operands[1]};
    query.offer(offer);
  }

  Pool(const Signature& call, const dnnl::engine& engine) : Pool(Pooling(call), engine) {}

 private:
  Pool(const Pooling& pooling, const dnnl::engine& engine)
      : DividedKernel(engine, found_again(pooling.divide(engine)), pooling.operands, {},
                      pooling.is_gradient ? std::vector{DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC}
                                          : std::vector{DNNL_ARG_SRC, DNNL_ARG_DST}) {}
};

}  // namespace

void add_pools(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<Pool>("avg_pool", "pooling", engine);
  registrar.add_kernel<Pool>("avg_pool_gradient", "pooling", engine);
}

}  // namespace opdock::onednn
