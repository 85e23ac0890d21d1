#include "common/cost.hpp"
#include "onednn/kernels.hpp"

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

bool is_opaque(const Signature& call) {
  return call.input(0).is_opaque() || call.output().is_opaque();
}

// Along the first axis, if that leaves no gaps on either side.
std::optional<Division> divide(const Signature& call, const dnnl::engine& engine) {
  const std::vector<Desc> sides = operands_of(call);
  const auto describe = [&](const Piece& piece) -> PrimitiveDesc {
    const Desc source = part_of(sides[0], piece.boxes[0]);
    const Desc target = part_of(sides[1], piece.boxes[1]);
    const std::optional<MemoryDesc> from = side_of(source, target);
    const std::optional<MemoryDesc> to = side_of(target, source);
    if (!from || !to || blocking_of(*from).dims != blocking_of(*to).dims) return {};
    const PrimitiveDesc desc =
        dnnl::reorder::primitive_desc(engine, *from, engine, *to, attributes(), true);
    // Nothing else can convert an opaque layout. For the rest, only generated code is fast.
    return desc && (is_opaque(call) || is_named(desc, "jit")) ? desc : PrimitiveDesc();
  };
  const int threads = is_opaque(call) ? 1 : common::threads_for(call.machine(), reorder_ns(call));
  const Pieces whole{whole_piece(sides)};
  std::vector<Pieces> ways{whole};
  if (threads > 1)
    ways.insert(ways.begin(), cut(whole, std::array<CutAxis, 2>{{{0, 0}, {1, 0}}}, threads));
  return Division::first_of(std::move(ways), threads, describe);
}

class Reorder : public DividedKernel {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    if (!is_opaque(query) && decline_if_brief(query, reorder_ns(query))) return;
    const std::optional<Division> division = divide(query, engine);
    if (!division) return query.decline("oneDNN has no tuned reorder between these layouts");
    query.offer(division->offer(query.machine(), reorder_ns(query)));
  }

  Reorder(const Signature& call, const dnnl::engine& engine)
      : DividedKernel(engine, found_again(divide(call, engine)), operands_of(call)) {}
};

}  // namespace

void add_reorder(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<Reorder>("copy", "reorder", engine);
}

}  // namespace opdock::onednn
