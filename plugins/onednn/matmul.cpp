#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

enum Variant : int64_t { kUnpacked, kPacked };

double flops_of(const Signature& call) {
  return 2.0 * static_cast<double>(call.output().elements()) *
         static_cast<double>(call.input(0).shape().back());
}

int matmul_threads(const Signature& call) {
  return threads_for(call, common::compute_ns(call.machine(), flops_of(call), 0.5));
}

// As it is if its matrices are dense and in order, transposed or not; otherwise plain.
Desc readable(const DescView& matrices) {
  Layout transposed = Layout::plain(matrices.rank());
  std::swap(transposed.order[matrices.rank() - 2], transposed.order[matrices.rank() - 1]);
  return matrices.is_dense(transposed) ? Desc(matrices) : Desc::plain(matrices);
}

Desc as_one_matrix(const DescView& plain) {
  const int64_t columns = plain.shape().back();
  return Desc::dense(plain.dtype(), Shape{plain.elements() / columns, columns}, Layout::plain(2));
}

// Empty if the weights cannot be packed.
PrimitiveDesc describe_matmul(const Signature& call, const dnnl::engine& engine, Variant variant,
                              const Epilogue& epilogue) {
  Desc a = readable(call.input(0));
  Desc y = Desc::plain(call.output());
  const DescView b = call.input(1);
  if (b.rank() == 2 && a.is_plain()) {
    a = as_one_matrix(a);
    y = as_one_matrix(y);
  }
  if (variant == kPacked && y.rank() > 2) return {};
  const MemoryDesc weights =
      variant == kPacked ? any_layout(dims_of(b)) : *to_onednn(readable(b), y.rank());
  const common::OpenMpScope scope(matmul_threads(call));
  const MemoryDesc bias =
      call.input_count() > 2 ? *to_onednn(Desc::plain(call.input(2)), y.rank()) : MemoryDesc();
  return matmul_desc(engine, *to_onednn(a, y.rank()), weights, bias, *to_onednn(y), epilogue);
}

double matmul_ns(const Signature& call, const PrimitiveDesc& desc) {
  constexpr double kMatrixNs = 45;
  const od_machine& machine = call.machine();
  const DescView b = call.input(1);
  const int64_t columns = b.shape().back();
  const int64_t lanes = std::max<int64_t>(machine.vector_bytes / size_of(b.dtype()), 1);
  const double padding =
      static_cast<double>(ceil_div(columns, lanes) * lanes) / static_cast<double>(columns);
  return common::compute_ns(machine, flops_of(call) * padding, 0.95) + traffic_ns(machine, desc) +
         kMatrixNs * static_cast<double>(element_count(b.shape().first(b.rank() - 2)));
}

std::vector<Offer> offers(const Signature& call, const dnnl::engine& engine,
                          const Epilogue& epilogue) {
  const DescView b = call.input(1);
  std::vector<Offer> offers;
  for (const Variant variant : {kUnpacked, kPacked}) {
    const PrimitiveDesc desc = describe_matmul(call, engine, variant, epilogue);
    if (!is_tuned(desc)) continue;
    const std::optional<Desc> weights =
        variant == kPacked ? from_onednn(desc.weights_desc(0), b) : readable(b);
    if (!weights) continue;
    offers.push_back({.cost_ns = cost_ns(call, matmul_ns(call, desc), matmul_threads(call)),
                      .variant = variant,
                      .inputs = {readable(call.input(0)), weights},
                      .outputs = {Desc::plain(call.output())}});
    if (call.input_count() > 2) offers.back().inputs.emplace_back(Desc::plain(call.input(2)));
  }
  return offers;
}

Primitive prepare(const Signature& call, const dnnl::engine& engine, const Epilogue& epilogue) {
  return {engine, describe_matmul(call, engine, static_cast<Variant>(call.variant()), epilogue),
          call.input_count(), matmul_threads(call)};
}

}  // namespace

Product matmul_product() { return {offers, prepare}; }

void add_matmul(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<ProductKernel>("matmul", "matmul", engine, matmul_product());
}

}  // namespace opdock::onednn
