#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

double flops_of(const Signature& call) {
  return 2.0 * static_cast<double>(call.input(0).elements()) *
         static_cast<double>(element_count(call.input(1).shape().subspan(1)));
}

int threads_of(const Signature& call) {
  return threads_for(call, common::compute_ns(call.machine(), flops_of(call), 0.5));
}

// None if it overflows oneDNN's 32-bit arithmetic, or if a whole window or stride lies in the
// padding, which its generated code does not expect.
std::optional<Window> transposed_window(const Signature& call) {
  const Ints taps = call.input(1).shape().subspan(2);
  Window window;
  for (size_t i = 0; i < taps.size(); ++i) {
    const int64_t stride = call.ints("stride")[i];
    const int64_t dilation = taps[i] == 1 ? 1 : call.ints("dilation")[i];
    const int64_t reach = (taps[i] - 1) * dilation + 1;
    const int64_t before = call.ints("padding")[i];
    const int64_t after = call.ints("padding")[taps.size() + i] - call.ints("output_padding")[i];
    if (std::max(stride, reach) > 1 << 20 || after <= -stride || std::max(before, after) >= reach) {
      return std::nullopt;
    }
    window.stride.push_back(stride);
    window.dilation.push_back(dilation - 1);
    window.before.push_back(before);
    window.after.push_back(after);
  }
  return window;
}

// Our weights have the channels before the filters, and oneDNN's the other way round.
template <class List>
List swap_channels_and_filters(List list, const Signature& call) {
  const int first = call.integer("groups") > 1 ? 1 : 0;
  std::swap(list[first], list[first + 1]);
  return list;
}

PrimitiveDesc describe(const Signature& call, const dnnl::engine& engine, Variant variant) {
  const std::optional<Window> window = transposed_window(call);
  const auto [source, target] = activations_of(call, variant);
  if (!window || !source || !target) return {};
  const MemoryDesc weights = any_layout(
      swap_channels_and_filters(grouped(dims_of(call.input(1)), call.integer("groups")), call));
  const MemoryDesc bias =
      call.input_count() > 2 ? *to_onednn(Desc::plain(call.input(2))) : MemoryDesc();
  const common::OpenMpScope scope(threads_of(call));
  return deconv_desc(engine, *source, weights, bias, *target, *window);
}

std::optional<Desc> packed_weights(const Signature& call, const PrimitiveDesc& desc) {
  const MemoryDesc chosen = desc.weights_desc(0);
  std::vector<int> axes(blocking_of(chosen).dims.size());
  std::iota(axes.begin(), axes.end(), 0);
  return from_onednn(chosen.permute_axes(swap_channels_and_filters(axes, call)), call.input(1));
}

double serial_ns(const Signature& call, const PrimitiveDesc& desc) {
  constexpr double kSetUpNs = 5000;
  const double padding = static_cast<double>(desc.weights_desc(0).get_size()) /
                         static_cast<double>(call.input(1).bytes());
  const double efficiency = is_named(desc, "gemm") && !is_named(desc, "brgemm") ? 0.5 : 0.8;
  return kSetUpNs + common::compute_ns(call.machine(), flops_of(call) * padding, efficiency) +
         traffic_ns(call.machine(), desc);
}

class Deconvolution : public Primitive {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    const auto desc_of = [&](Variant variant) { return describe(query, engine, variant); };
    const auto offer_of = [&](const PrimitiveDesc& desc) {
      Offer offer{
          .cost_ns = cost_ns(query, serial_ns(query, desc), threads_of(query)),
          .inputs = {from_onednn(desc.src_desc(0), query.input(0)), packed_weights(query, desc)},
          .outputs = {from_onednn(desc.dst_desc(0), query.output())}};
      if (query.input_count() > 2) offer.inputs.emplace_back(Desc::plain(query.input(2)));
      return offer;
    };
    offer_or_decline(query, variant_offers(desc_of, offer_of));
  }

  Deconvolution(const Signature& call, const dnnl::engine& engine)
      : Primitive(engine, describe(call, engine, static_cast<Variant>(call.variant())),
                  call.input_count(), threads_of(call)) {}
};

}  // namespace

void add_conv_transpose(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<Deconvolution>("conv_transpose", "deconvolution", engine);
}

}  // namespace opdock::onednn
