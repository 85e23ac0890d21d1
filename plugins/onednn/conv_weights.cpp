// The gradient of a convolution's weights. oneDNN sums it in scratch, in a layout of its own, and
// unpacks it from there, since optimizers want it as the weights are kept.
#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

double flops_of(const Signature& call) {
  return 2.0 * static_cast<double>(call.input(1).elements()) *
         static_cast<double>(element_count(call.output().shape().subspan(1)));
}

int threads_of(const Signature& call) {
  return threads_for(call, common::compute_ns(call.machine(), flops_of(call), 0.5));
}

Dims weight_dims(const Signature& call) {
  return grouped(dims_of(call.output()), call.integer("groups"));
}

PrimitiveDesc describe(const Signature& call, const dnnl::engine& engine, Variant variant) {
  const std::optional<Window> window = window_of(call, call.input(0), call.input(1));
  const auto operand = [&](const DescView& desc) {
    return variant == kOwnLayout ? to_onednn(desc) : any_layout(dims_of(desc));
  };
  const std::optional<MemoryDesc> x = operand(call.input(0));
  const std::optional<MemoryDesc> dy = operand(call.input(1));
  if (!window || !x || !dy) return {};
  const common::OpenMpScope scope(threads_of(call));
  return conv_weights_desc(engine, *x, any_layout(weight_dims(call)), *dy, *window);
}

double serial_ns(const Signature& call, const PrimitiveDesc& desc) {
  constexpr double kSetUpNs = 8000;
  const auto packed = static_cast<double>(desc.diff_weights_desc(0).get_size());
  const double padding = packed / static_cast<double>(call.output().bytes());
  const double efficiency = is_named(desc, "gemm") && !is_named(desc, "brgemm") ? 0.4 : 0.7;
  const auto activations = static_cast<double>(call.input(0).bytes() + call.input(1).bytes());
  return kSetUpNs + common::compute_ns(call.machine(), flops_of(call) * padding, efficiency) +
         common::traffic_ns(call.machine(), activations + 3 * packed);
}

class WeightGradient {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    const auto desc_of = [&](Variant variant) { return describe(query, engine, variant); };
    const auto offer_of = [&](const PrimitiveDesc& desc) {
      return Offer{.cost_ns = cost_ns(query, serial_ns(query, desc), threads_of(query)),
                   .inputs = {from_onednn(desc.src_desc(0), query.input(0)),
                              from_onednn(desc.diff_dst_desc(0), query.input(1))},
                   .outputs = {Desc::plain(query.output())}};
    };
    offer_or_decline(query, variant_offers(desc_of, offer_of));
  }

  WeightGradient(const Signature& call, const dnnl::engine& engine)
      : WeightGradient(call, engine, describe(call, engine, static_cast<Variant>(call.variant()))) {
  }

  int64_t scratch_bytes() const {
    return packed_bytes_ + std::max(sum_.scratch_bytes(), unpack_.scratch_bytes());
  }

  void run(const Frame& frame) const {
    std::byte* packed = frame.scratch();
    sum_.execute({frame.input(0), frame.input(1), packed}, packed + packed_bytes_);
    unpack_.execute({packed, frame.output()}, packed + packed_bytes_);
  }

 private:
  WeightGradient(const Signature& call, const dnnl::engine& engine, const PrimitiveDesc& desc)
      : packed_bytes_(room_for(desc.diff_weights_desc(0))),
        sum_(engine, desc, {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS},
             threads_of(call)),
        unpack_(engine, unpacking(call, engine, desc.diff_weights_desc(0)),
                {DNNL_ARG_FROM, DNNL_ARG_TO}, threads_of(call)) {}

  static PrimitiveDesc unpacking(const Signature& call, const dnnl::engine& engine,
                                 const MemoryDesc& packed) {
    const Desc plain = Desc::plain(Desc(DType::kFloat32, weight_dims(call)));
    const common::OpenMpScope scope(threads_of(call));
    return dnnl::reorder::primitive_desc(engine, packed, engine, *to_onednn(plain), attributes());
  }

  int64_t packed_bytes_;
  Executable sum_;
  Executable unpack_;
};

}  // namespace

void add_conv_weights(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<WeightGradient>("conv_weight_gradient", "convolution", engine);
}

}  // namespace opdock::onednn
