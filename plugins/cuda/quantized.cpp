// quantized_matmul of floats: directly for decoding, and for a prompt by cuBLAS.
#include "cuda/libraries/products.hpp"

namespace opdock::cuda {
namespace {

constexpr double kWideningFlopsPerNs = 4000;
// So many bytes of weights are widened at a time, which a GPU's second cache holds.
constexpr int64_t kSlabBytes = 16 << 20;
// Widening costs as much as multiplying so many rows directly.
constexpr double kRowsOfWidening = 8;

Offer quantized_offer(const Signature& call, bool widens) {
  if (call.input_count() > 4) decline("it takes no input of bytes");
  const DescView x = call.input(0);
  if (widens && x.elements() == 0) decline("its sums have no terms");
  const double row_flops = 2 * static_cast<double>(call.input(1).extent(0) * x.shape().back());
  const auto rows = static_cast<double>(element_count(x.shape().first(x.rank() - 1)));
  Offer offer = all_plain(call);
  offer.cost_ns += widens ? cost_ns(call, row_flops * rows, kProductFlopsPerNs) +
                                row_flops * kRowsOfWidening / kWideningFlopsPerNs
                          : row_flops * rows / kWideningFlopsPerNs;
  return offer;
}

QuantizedJob quantized_job(const Call& call) {
  const DescView x = call.inputs[0];
  QuantizedJob job{};
  job.rows = element_count(x.shape().first(x.rank() - 1));
  job.columns = call.inputs[1].extent(0);
  job.depth = x.shape().back();
  job.block = call.signature.integer("block") > 0 ? call.signature.integer("block") : job.depth;
  job.bits = static_cast<int>(call.signature.integer("bits"));
  return job;
}

// With the weights from `column` on.
QuantizedJob with_weights(QuantizedJob job, const Launch& launch, int64_t column) {
  const auto rows_from = [&](int input) {
    return launch.input(input, column * launch.typed_frame.input_desc(input).extent(1));
  };
  job.weight = rows_from(1);
  if (launch.frame.input_count == 2) return job;
  job.scale = rows_from(2);
  job.zero = rows_from(3);
  return job;
}

Work multiply_directly(const Call& call) {
  return {[planned = quantized_job(call)](const Launch& launch) {
    QuantizedJob job = with_weights(planned, launch, 0);
    job.x = launch.input(0);
    job.out = launch.output();
    cuda::launch(launch.stream(), job);
  }};
}

Work multiply_widened(const Call& call, PerDevice<Blas>& handles) {
  const QuantizedJob planned = quantized_job(call);
  const int64_t column_bytes = planned.depth * size_of(DType::kFloat32);
  const int64_t slab = std::clamp<int64_t>(kSlabBytes / column_bytes, 1, planned.columns);
  ScratchLayout layout;
  layout.add(handles.with(call.device(), [](Blas& blas) { return blas.workspace_bytes(); }));
  const int64_t wide = layout.add(slab * column_bytes);
  const auto enqueue = [=](const Launch& launch) {
    for (int64_t column = 0; column < planned.columns; column += slab) {
      QuantizedJob job = with_weights(planned, launch, column);
      job.widens = true;
      job.columns = std::min(slab, planned.columns - column);
      job.out = {launch.scratch(wide), OD_FLOAT32};
      cuda::launch(launch.stream(), job);
      const Gemm gemm{.dtype = DType::kFloat32,
                      .tf32 = false,
                      .m = job.columns,
                      .n = job.rows,
                      .k = job.depth,
                      .batches = 1,
                      .a = {true, job.depth, 0},
                      .b = {false, job.depth, 0},
                      .c = {false, planned.columns, 0}};
      opened(launch.queue.blas)
          .multiply(
              launch.stream(), gemm,
              {job.out.data, launch.input(0).data, launch.output(column).data, launch.scratch(0)});
    }
  };
  return {enqueue, layout.bytes()};
}

}  // namespace

void add_quantized(Registrar& registrar, PerDevice<Blas>& handles) {
  add_kernel(
      registrar, "quantized_matmul", "direct",
      {[](const Signature& call) { return quantized_offer(call, false); }, multiply_directly});
  add_kernel(registrar, "quantized_matmul", "cublas",
             {[](const Signature& call) { return quantized_offer(call, true); },
              [&handles](const Call& call) { return multiply_widened(call, handles); }});
}

}  // namespace opdock::cuda
