#include "common/cost.hpp"
#include "onednn/convolution.hpp"

namespace opdock::onednn {
namespace {

// Not if it overflows oneDNN's 32-bit arithmetic, or if a whole window or stride lies in the
// padding, which its generated code does not expect.
bool is_safe(const Window& window) {
  for (size_t i = 0; i < window.taps.size(); ++i) {
    const int64_t reach = (window.taps[i] - 1) * (window.dilation[i] + 1) + 1;
    if (std::max(window.stride[i], reach) > 1 << 20 || window.before[i] < 0 ||
        window.after[i] <= -window.stride[i] ||
        std::max(window.before[i], window.after[i]) >= reach) {
      return false;
    }
  }
  return true;
}

Window transposed_window(const Signature& call) {
  const Ints taps = call.input(1).shape().subspan(2);
  Window window;
  for (size_t i = 0; i < taps.size(); ++i) {
    window.taps.push_back(taps[i]);
    window.stride.push_back(call.ints("stride")[i]);
    window.dilation.push_back(taps[i] == 1 ? 0 : call.ints("dilation")[i] - 1);
    window.before.push_back(call.ints("padding")[i]);
    window.after.push_back(call.ints("padding")[taps.size() + i] - call.ints("output_padding")[i]);
  }
  return window;
}

Convolution convolution_of(const Signature& call, const dnnl::engine& engine) {
  const auto describe = [&](const MemoryDesc& x, const MemoryDesc& w, const MemoryDesc& bias,
                            const MemoryDesc& y, const Window& window) {
    const PrimitiveDesc desc =
        is_safe(window) ? deconv_desc(engine, x, w, bias, y, window) : PrimitiveDesc();
    return is_tuned(desc) ? desc : PrimitiveDesc();
  };
  return {call, transposed_window(call), true, describe};
}

double transposed_ns(const Signature& call, const PrimitiveDesc& desc, double weight_bytes) {
  constexpr double kSetUpNs = 5000;
  const double padding = weight_bytes / static_cast<double>(call.input(1).bytes());
  const double efficiency = is_named(desc, "gemm") && !is_named(desc, "brgemm") ? 0.5 : 0.8;
  const auto activations = static_cast<double>(call.input(0).bytes() + call.output().bytes());
  return kSetUpNs +
         common::compute_ns(call.machine(), Convolution::flops_of(call, true) * padding,
                            efficiency) +
         common::traffic_ns(call.machine(), activations + weight_bytes);
}

std::vector<Offer> transposed_offers(Query& query, const Signature& call,
                                     const dnnl::engine& engine, const Epilogue& /*epilogue*/) {
  const double flops = Convolution::flops_of(call, true);
  if (!accept_sum(query, call.input(1).elements() / call.output().extent(1)) ||
      decline_if_brief(query, common::compute_ns(call.machine(), flops, 1))) {
    return {};
  }
  std::vector<Offer> offers;
  if (is_safe(transposed_window(call))) {
    offers = convolution_of(call, engine).offers(true, std::bind_front(transposed_ns, call));
  }
  if (offers.empty()) query.decline("oneDNN has no tuned conv_transpose for it");
  return offers;
}

DividedKernel prepare_transposed(const Signature& call, const dnnl::engine& engine,
                                 const Epilogue& epilogue) {
  return convolution_of(call, engine).prepare(engine, epilogue);
}

}  // namespace

void add_conv_transpose(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<ProductKernel>("conv_transpose", "deconvolution", engine,
                                      Product{transposed_offers, prepare_transposed});
}

}  // namespace opdock::onednn
