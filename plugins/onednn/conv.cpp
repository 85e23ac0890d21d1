#include "common/conv_cost.hpp"
#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

double flops_of(const Signature& call) {
  const DescView w = call.input(1);
  return 2.0 * static_cast<double>(call.output().elements()) *
         static_cast<double>(element_count(w.shape().subspan(1)));
}

int conv_threads(const Signature& call) {
  return threads_for(call, common::compute_ns(call.machine(), flops_of(call), 0.5));
}

// oneDNN always chooses the layout of the weights.
PrimitiveDesc describe_conv(const Signature& call, const dnnl::engine& engine, Variant variant,
                            const Epilogue& epilogue) {
  const std::optional<Window> window = window_of(call);
  const auto [source, target] = activations_of(call, variant);
  if (!window || !source || !target) return {};
  const MemoryDesc weights = any_layout(grouped(dims_of(call.input(1)), call.integer("groups")));
  const MemoryDesc bias =
      call.input_count() > 2 ? *to_onednn(Desc::plain(call.input(2))) : MemoryDesc();
  const common::OpenMpScope scope(conv_threads(call));
  return conv_desc(engine, *source, weights, bias, *target, *window, epilogue);
}

// A convolution by matrix products first copies out every tap of every window, group by group.
double unfolding_ns(const Signature& call) {
  constexpr double kTapNs = 1;
  constexpr double kGroupNs = 400;
  const DescView y = call.output();
  const int64_t taps = y.elements() / y.extent(1) * call.input(0).extent(1) *
                       element_count(call.input(1).shape().subspan(2));
  const bool pointwise = taps == call.input(0).elements();
  return (pointwise ? 0 : kTapNs * static_cast<double>(taps)) +
         kGroupNs * static_cast<double>(y.extent(0) * call.integer("groups"));
}

bool is_by_products(const PrimitiveDesc& desc) {
  return is_named(desc, "gemm") && !is_named(desc, "brgemm");
}

// Whether each channel of the input, and so of a result in its layout, is a plane of its own.
bool has_planes(const Signature& call) {
  const DescView x = call.input(0);
  return x.is_plain() && x.stride(1) > 1 && call.output().extent(1) > 1;
}

// With AVX-512, oneDNN 3 takes plain activations by reordering them inside the primitive.
double hidden_reorders_ns(const Signature& call, const PrimitiveDesc& desc) {
  if (!is_named(desc, "ncsp") || is_named(desc, "matmul")) return 0;
  constexpr double kTransposeNsPerElement = 0.5;
  return kTransposeNsPerElement *
         static_cast<double>(call.input(0).elements() + call.output().elements());
}

double conv_ns(const Signature& call, const PrimitiveDesc& desc) {
  const od_machine& machine = call.machine();
  const double padding = static_cast<double>(desc.weights_desc(0).get_size()) /
                         static_cast<double>(call.input(1).bytes());
  const bool by_products = is_by_products(desc);
  const bool narrow = machine.vector_bytes > 32 && !is_named(desc, "avx512") && !by_products;
  // With groups, a 1x1 window gets the general kernel, whose loops over taps then do nothing.
  const bool idles =
      call.integer("groups") > 1 && element_count(call.input(1).shape().subspan(2)) == 1;
  const double efficiency = is_named(desc, "dw") ? 0.7
                            : by_products        ? 0.9
                            : idles              ? 0.45
                            : narrow             ? 0.85
                                                 : 0.97;
  constexpr double kSetUpNs = 5000;
  // The first one by products in a process spends 30 ms on generating every matrix kernel. Each
  // call bears a part of that, so that it is not chosen to save a few microseconds.
  constexpr double kGeneratingNs = 30e6 / 500;
  const double slowdown = common::slowdown_in_batches(machine, call.input(1), call.output());
  return kSetUpNs + slowdown * common::compute_ns(machine, flops_of(call) * padding, efficiency) +
         traffic_ns(machine, desc) + hidden_reorders_ns(call, desc) +
         (by_products ? unfolding_ns(call) + kGeneratingNs : 0);
}

std::vector<Offer> offers(const Signature& call, const dnnl::engine& engine,
                          const Epilogue& epilogue) {
  const auto describe = [&](Variant variant) -> PrimitiveDesc {
    const bool is_fused = epilogue != Epilogue();
    // A plain result could only be by products, and finding that out is slow.
    if (variant == kOwnLayout && is_fused && has_planes(call)) return {};
    const PrimitiveDesc desc = describe_conv(call, engine, variant, epilogue);
    // That one applies an epilogue in a slow pass of its own.
    return is_fused && is_tuned(desc) && is_by_products(desc) ? PrimitiveDesc() : desc;
  };
  return variant_offers(describe, [&](const PrimitiveDesc& desc) {
    Offer offer{.cost_ns = cost_ns(call, conv_ns(call, desc), conv_threads(call)),
                .inputs = {from_onednn(desc.src_desc(0), call.input(0)),
                           from_onednn(desc.weights_desc(0), call.input(1))},
                .outputs = {from_onednn(desc.dst_desc(0), call.output())}};
    if (call.input_count() > 2) offer.inputs.emplace_back(Desc::plain(call.input(2)));
    return offer;
  });
}

Primitive prepare(const Signature& call, const dnnl::engine& engine, const Epilogue& epilogue) {
  return {engine, describe_conv(call, engine, static_cast<Variant>(call.variant()), epilogue),
          call.input_count(), conv_threads(call)};
}

}  // namespace

Product conv_product() { return {offers, prepare}; }

void add_conv(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<ProductKernel>("conv", "convolution", engine, conv_product());
}

}  // namespace opdock::onednn
