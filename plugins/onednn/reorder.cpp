#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

double reorder_ns(const Signature& call) {
  constexpr double kSlowerThanCopy = 2;
  return kSlowerThanCopy * common::traffic_ns(call.machine(), 2.0 * call.output().bytes());
}

// An opaque layout may have an axis of groups, which the other side then needs too.
std::optional<MemoryDesc> side_of(const DescView& desc, const DescView& other) {
  std::optional<MemoryDesc> side = to_onednn(desc);
  if (!side || desc.is_opaque() || !other.is_opaque()) return side;
  const std::optional<MemoryDesc> opaque = to_onednn(other);
  if (!opaque || desc.is_blocked()) return std::nullopt;
  return side->reshape(blocking_of(*opaque).dims);
}

PrimitiveDesc describe_reorder(const Signature& call, const dnnl::engine& engine) {
  const std::optional<MemoryDesc> from = side_of(call.input(0), call.output());
  const std::optional<MemoryDesc> to = side_of(call.output(), call.input(0));
  if (!from || !to || blocking_of(*from).dims != blocking_of(*to).dims) return {};
  const common::OpenMpScope scope(threads_for(call, reorder_ns(call)));
  return dnnl::reorder::primitive_desc(engine, *from, engine, *to, attributes(), true);
}

class Reorder : public Primitive {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    const PrimitiveDesc desc = describe_reorder(query, engine);
    if (!desc) return query.decline("it takes only dense layouts that oneDNN knows");
    // Nothing else can convert an opaque layout. For the rest, only generated code is fast.
    const bool opaque = query.input(0).is_opaque() || query.output().is_opaque();
    if (!opaque && !is_named(desc, "jit"))
      return query.decline("oneDNN has no tuned reorder for it");
    const double serial_ns = reorder_ns(query);
    query.offer({.cost_ns = cost_ns(query, serial_ns, threads_for(query, serial_ns))});
  }

  Reorder(const Signature& call, const dnnl::engine& engine)
      : Primitive(engine, describe_reorder(call, engine), 1, threads_for(call, reorder_ns(call))) {}
};

}  // namespace

void add_reorder(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<Reorder>("copy", "reorder", engine);
}

}  // namespace opdock::onednn
