#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

// A pooling from `x` to `y`, be the call that or its gradient, in the layout of the call's input.
class Pooling {
 public:
  explicit Pooling(const Signature& call)
      : x(laid_out(call, call.op().ends_with("gradient") ? call.output() : call.input(0))),
        y(laid_out(call, call.op().ends_with("gradient") ? call.input(call.input_count() - 1)
                                                         : call.output())),
        call_(call),
        window_(window_of(call, x, y)) {}

  bool is_max() const { return call_.op().starts_with("max"); }

  // Declines, and returns false, if oneDNN would give other values.
  bool accept(Query& query) const {
    const Ints padding = call_.ints("padding");
    for (size_t i = 0; window_ && i < window_->taps.size(); ++i) {
      const bool overhangs = window_->after[i] > padding[window_->taps.size() + i];
      if (overhangs && !is_max() && call_.flag("count_padding")) {
        query.decline("oneDNN would count what ceil_mode adds as padding");
      } else if (window_->dilation[i] > 0) {
        query.decline("the window is dilated");
      } else {
        continue;
      }
      return false;
    }
    return true;
  }

  double serial_ns() const {
    const double taps = static_cast<double>(y.elements()) *
                        static_cast<double>(element_count(call_.ints("window")));
    const double traffic =
        common::traffic_ns(call_.machine(), static_cast<double>(x.bytes() + y.bytes()));
    // Without channels side by side, oneDNN transposes them in its scratchpad.
    const double transposing = x.is_blocked() || x.stride(1) == 1 ? 0 : 3 * traffic;
    return std::max(common::compute_ns(call_.machine(), 2 * taps, 0.1), traffic) + transposing;
  }
  int threads() const { return threads_for(call_, serial_ns()); }

  PoolDesc forward(const dnnl::engine& engine, dnnl::prop_kind kind) const {
    if (!window_) return {};
    const common::OpenMpScope scope(threads());
    return pool_desc(engine, kind, algorithm(), *to_onednn(x), *to_onednn(y), *window_);
  }

  PrimitiveDesc backward(const PoolDesc& forward) const {
    if (!is_tuned(forward)) return {};
    const common::OpenMpScope scope(threads());
    return pool_backward_desc(forward, algorithm(), *window_);
  }

  Desc x, y;

 private:
  static Desc laid_out(const Signature& call, const DescView& desc) {
    return Desc::dense(desc, known_layout(call.input(0)).layout());
  }

  dnnl::algorithm algorithm() const {
    return is_max()                      ? dnnl::algorithm::pooling_max
           : call_.flag("count_padding") ? dnnl::algorithm::pooling_avg_include_padding
                                         : dnnl::algorithm::pooling_avg_exclude_padding;
  }

  const Signature& call_;
  std::optional<Window> window_;
};

class Pool : public Primitive {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    const Pooling pooling(query);
    if (!pooling.accept(query)) return;
    if (!is_tuned(pooling.forward(engine, kInference))) {
      return query.decline("oneDNN has no tuned pooling for it");
    }
    query.offer({.cost_ns = cost_ns(query, pooling.serial_ns(), pooling.threads()),
                 .inputs = {pooling.x},
                 .outputs = {pooling.y}});
  }

  Pool(const Signature& call, const dnnl::engine& engine)
      : Primitive(engine, Pooling(call).forward(engine, kInference), 1, Pooling(call).threads()) {}
};

// For a maximum, the forward primitive first finds the winning taps again, in scratch. So any
// backend may have run the pooling itself, and nothing but its input is kept meanwhile.
class PoolGradient {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    const Pooling pooling(query);
    if (!pooling.accept(query)) return;
    if (!is_tuned(pooling.backward(pooling.forward(engine, kTraining)))) {
      return query.decline("oneDNN has no tuned gradient for it");
    }
    const double passes = pooling.is_max() ? 3 : 2;
    Offer offer{.cost_ns = cost_ns(query, passes * pooling.serial_ns(), pooling.threads()),
                .inputs = {pooling.y},
                .outputs = {pooling.x}};
    if (pooling.is_max()) offer.inputs.insert(offer.inputs.begin(), pooling.x);
    query.offer(offer);
  }

  PoolGradient(const Signature& call, const dnnl::engine& engine) {
    const Pooling pooling(call);
    const PoolDesc forward = pooling.forward(engine, kTraining);
    std::vector<int> ids{DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC};
    if (pooling.is_max()) {
      ids.push_back(DNNL_ARG_WORKSPACE);
      search_.emplace(engine, forward, std::vector{DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WORKSPACE},
                      pooling.threads());
      winners_bytes_ = room_for(forward.workspace_desc());
      pooled_bytes_ = room_for(forward.dst_desc());
    }
    spread_.emplace(engine, pooling.backward(forward), ids, pooling.threads());
  }

  int64_t scratch_bytes() const {
    return winners_bytes_ + pooled_bytes_ +
           std::max(spread_->scratch_bytes(), search_ ? search_->scratch_bytes() : 0);
  }

  void run(const Frame& frame) const {
    std::byte* winners = frame.scratch();
    std::byte* pooled = winners + winners_bytes_;
    std::byte* scratch = pooled + pooled_bytes_;
    if (search_) search_->execute({frame.input(0), pooled, winners}, scratch);
    spread_->execute({frame.input(frame.input_count() - 1), frame.output(), winners}, scratch);
  }

 private:
  std::optional<Executable> search_;
  std::optional<Executable> spread_;
  int64_t winners_bytes_ = 0;
  int64_t pooled_bytes_ = 0;
};

}  // namespace

void add_pools(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<Pool>("max_pool", "pooling", engine);
  registrar.add_kernel<Pool>("avg_pool", "pooling", engine);
  registrar.add_kernel<PoolGradient>("max_pool_gradient", "pooling", engine);
  registrar.add_kernel<PoolGradient>("avg_pool_gradient", "pooling", engine);
}

}  // namespace opdock::onednn
