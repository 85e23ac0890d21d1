#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "common/window.hpp"
#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

// As it is if oneDNN knows its layout; otherwise dense, and channels-last if it has odd blocks.
Desc pool_input(const DescView& x) {
  if (to_onednn(x)) return Desc(x);
  Desc dense = Desc::dense(x, x.layout());
  return to_onednn(dense) ? dense : Desc::dense(x, Layout::channels_last(x.rank()));
}

double pool_ns(const Signature& call, const DescView& x) {
  const double taps = static_cast<double>(call.output().elements()) *
                      static_cast<double>(element_count(call.ints("window")));
  const double traffic =
      common::traffic_ns(call.machine(), static_cast<double>(x.bytes() + call.output().bytes()));
  // Without channels side by side, oneDNN transposes them in its scratchpad.
  const double transposing = x.is_blocked() || x.stride(1) == 1 ? 0 : 3 * traffic;
  return std::max(common::compute_ns(call.machine(), 2 * taps, 0.1), traffic) + transposing;
}

PrimitiveDesc describe_pool(const Signature& call, const dnnl::engine& engine, const DescView& x) {
  const std::optional<Window> window = window_of(call);
  if (!window) return {};
  const auto algorithm = call.op() == "max_pool" ? dnnl::algorithm::pooling_max
                         : call.flag("count_padding")
                             ? dnnl::algorithm::pooling_avg_include_padding
                             : dnnl::algorithm::pooling_avg_exclude_padding;
  const common::OpenMpScope scope(threads_for(call, pool_ns(call, x)));
  return pool_desc(engine, algorithm, *to_onednn(x),
                   *to_onednn(Desc::dense(call.output(), x.layout())), *window);
}

class Pool : public Primitive {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    for (const common::WindowAxis& axis : common::window_of(query)) {
      if (axis.overhang() > 0 && query.op() == "avg_pool" && query.flag("count_padding")) {
        return query.decline("oneDNN would count what ceil_mode adds as padding");
      }
      if (axis.dilation > 1 && axis.taps > 1) return query.decline("the window is dilated");
    }
    const Desc x = pool_input(query.input(0));
    if (!is_tuned(describe_pool(query, engine, x))) {
      return query.decline("oneDNN has no tuned pooling for it");
    }
    const double serial_ns = pool_ns(query, x);
    query.offer({.cost_ns = cost_ns(query, serial_ns, threads_for(query, serial_ns)),
                 .inputs = {x},
                 .outputs = {Desc::dense(query.output(), x.layout())}});
  }

  Pool(const Signature& call, const dnnl::engine& engine)
      : Primitive(engine, describe_pool(call, engine, call.input(0)), 1,
                  threads_for(call, pool_ns(call, call.input(0)))) {}
};

}  // namespace

void add_pools(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<Pool>("max_pool", "pooling", engine);
  registrar.add_kernel<Pool>("avg_pool", "pooling", engine);
}

}  // namespace opdock::onednn
