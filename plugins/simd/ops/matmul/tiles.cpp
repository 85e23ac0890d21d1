// Matrix products of any strides, with batch axes that broadcast.
#include "simd/gemm/direct.hpp"
#include "simd/ops/matmul/matmul.hpp"

namespace opdock::simd {
namespace {

// Unless its terms are adjacent, a tile reads a few cache lines from each row of the weights.
double streaming_ns(const Signature& call, const DescView& weights) {
  if (!streams_weights(call) || weights.dtype() != DType::kFloat32) return 0;
  const double slowdown =
      !weights.is_blocked() && weights.stride(0) == 1 ? 1 : cost::kStripedSlowdown;
  const double serial_ns = common::traffic_ns(call.machine(), static_cast<double>(weights.bytes()));
  return common::threaded_ns(call.machine(), slowdown * serial_ns);
}

class TiledMatmul : public DirectGemm {
 public:
  static void query(Query& query) {
    if (!accept_dtype(query)) return;
    const DescView b = query.input(1);
    if (query.input(0).rank() < 2 || b.rank() < 2) return query.decline("an operand has rank 1");

    const Desc a = or_plain(query.input(0), query.input(0).rank() - 1);
    const Desc y = or_plain(query.output(), kNoAxis);
    const auto offer = [&](const Desc& weights) {
      const double cost_ns =
          choose_strategy(matrix_product(a, weights, y), query.machine(), 0).cost_ns;
      query.offer({.cost_ns = std::max(cost_ns, streaming_ns(query, weights)),
                   .flags = OD_OFFER_REAL_TIME,
                   .inputs = {a, weights},
                   .outputs = {y}});
    };
    if (blocked_only_on(b, b.rank() - 1)) offer(Desc(b));
    offer(by_columns(b, kPackedFilters));
    if (b.shape().back() < lanes_of(b.dtype())) offer(by_columns(b, 1));
  }

  explicit TiledMatmul(const Signature& call)
      : DirectGemm(call, 0, matrix_product(call), matmul_epilogue(call, call.output().shape())) {}
};

}  // namespace

void add_tiled_matmul(Registrar& registrar) {
  registrar.add_kernel<TiledMatmul>("matmul", "tiles");
}

}  // namespace opdock::simd
