#include "common/conv_cost.hpp"
#include "common/cost.hpp"
#include "onednn/convolution.hpp"

namespace opdock::onednn {
namespace {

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

double conv_ns(const Signature& call, const PrimitiveDesc& desc, double weight_bytes) {
  const od_machine& machine = call.machine();
  const double padding = weight_bytes / static_cast<double>(call.input(1).bytes());
  const bool by_products = is_by_products(desc);
  const bool narrow = machine.vector_bytes > 32 && !is_named(desc, "avx512") && !by_products;
  // With groups, a 1x1 window gets the general kernel, whose loops over taps then do nothing.
  const bool idles =
      call.integer("groups") > 1 && element_count(call.input(1).shape().subspan(2)) == 1;
  const double efficiency = is_named(desc, "dw") ? 0.5
                            : by_products        ? 0.9
                            : idles              ? 0.45
                            : narrow             ? 0.85
                                                 : 0.97;
  constexpr double kSetUpNs = 5000;
  // The first one by products in a process spends 30 ms on generating every matrix kernel. Each
  // call bears a part of that, so that it is not chosen to save a few microseconds.
  constexpr double kGeneratingNs = 30e6 / 500;
  const double slowdown = common::slowdown_in_batches(machine, call.input(1), call.output());
  const double flops =
      Convolution::flops_of(call, false) * padding / speedup_of(call.input(1).dtype());
  const auto activations = static_cast<double>(call.input(0).bytes() + call.output().bytes());
  return kSetUpNs + slowdown * common::compute_ns(machine, flops, efficiency) +
         common::traffic_ns(machine, activations + weight_bytes) + hidden_reorders_ns(call, desc) +
         (by_products ? unfolding_ns(call) + kGeneratingNs : 0);
}

std::optional<Convolution> convolution_of(const Signature& call, const dnnl::engine& engine,
                                          const Epilogue& epilogue) {
  const std::optional<Window> whole =
      window_of(call, call.input(0), call.input(1).shape().subspan(2), call.output());
  if (!whole) return std::nullopt;
  const auto describe = [&](const MemoryDesc& x, const MemoryDesc& w, const MemoryDesc& bias,
                            const MemoryDesc& y, const Window& window) {
    const PrimitiveDesc desc = conv_desc(engine, x, w, bias, y, window, epilogue.adds_residual);
    // One by products applies an epilogue in a slow pass of its own.
    const bool will_do = is_tuned(desc) && (epilogue == Epilogue() || !is_by_products(desc));
    return will_do ? desc : PrimitiveDesc();
  };
  return Convolution(call, *whole, false, describe);
}

std::vector<Offer> conv_offers(Query& query, const Signature& call, const dnnl::engine& engine,
                               const Epilogue& epilogue) {
  const double flops = Convolution::flops_of(call, false);
  if (!accept_sum(query, element_count(call.input(1).shape().subspan(1))) ||
      decline_if_brief(query, common::compute_ns(call.machine(), flops, 1))) {
    return {};
  }
  std::vector<Offer> offers;
  if (const std::optional<Convolution> convolution = convolution_of(call, engine, epilogue)) {
    // A plain result could only be by products, and finding that out is slow.
    const bool tries_own_layout = epilogue == Epilogue() || !has_planes(call);
    offers = convolution->offers(tries_own_layout, std::bind_front(conv_ns, call));
  }
  if (offers.empty()) query.decline("oneDNN has no tuned conv for it");
  return offers;
}

DividedKernel prepare_conv(const Signature& call, const dnnl::engine& engine,
                           const Epilogue& epilogue) {
  return convolution_of(call, engine, epilogue).value().prepare(engine, epilogue);
}

}  // namespace

Product conv_product() { return {conv_offers, prepare_conv}; }

void add_conv(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<ProductKernel>("conv", "convolution", engine, conv_product());
}

}  // namespace opdock::onednn
