#include "cuda/libraries/products.hpp"

#include "cuda/direct.hpp"
#include "cuda/elementwise.hpp"

namespace opdock::cuda {
namespace {

Offer product_offer(const Signature& call, Math math) {
  const DescView out = call.output();
  if (!is_float(out.dtype())) decline("it takes only floats");
  if (call.input(0).elements() == 0) decline("its sums have no terms");
  Offer made{.cost_ns = library_cost_ns(call, kProductFlopsPerNs, math)};
  for (int i = 0; i < call.input_count(); ++i) {
    const DescView input = call.input(i);
    const bool stays = i < 2 && matrix_of(input);
    made.inputs.push_back(stays ? std::nullopt : std::optional(Desc::plain(input)));
  }
  const auto required = out.has_layout() && call.input_count() == 2 ? matrix_of(out) : std::nullopt;
  if (!required || required->transposed) made.outputs.emplace_back(Desc::plain(out));
  return made;
}

Gemm gemm_of(const Call& call, const MatmulJob& job, bool tf32) {
  const Walk<3>& batches = job.batches;
  const auto operand = [&](const DescView& desc, int index) {
    Gemm::Matrix matrix = matrix_of(desc).value();
    matrix.batch_stride = batches.stride[0][index].outer;
    return matrix;
  };
  Gemm gemm{.dtype = call.output.dtype(),
            .tf32 = tf32,
            .m = job.columns,
            .n = job.rows,
            .k = job.depth,
            .batches = batches.extent[0],
            .a = operand(call.inputs[1], 2),
            .b = operand(call.inputs[0], 1),
            .c = operand(call.output, 0)};
  // With one weight for all, batches that follow each other are just more rows.
  const auto continues = [&](const Gemm::Matrix& matrix) {
    return !matrix.transposed && matrix.batch_stride == matrix.leading * gemm.n;
  };
  if (gemm.a.batch_stride == 0 && continues(gemm.b) && continues(gemm.c)) {
    gemm.n *= std::exchange(gemm.batches, 1);
  }
  return gemm;
}

// cuBLAS takes one loop of batches, and the others are ours.
Work multiply(const Call& call, PerDevice<Blas>& handles, bool tf32) {
  const MatmulJob job = matmul_job(call);
  const auto enqueue = [gemm = gemm_of(call, job, tf32),
                        batches = job.batches](const Launch& launch) {
    for (int64_t row = 0; row < batches.rows; ++row) {
      const Spot<3> spot = batches.spot(row * batches.extent[0], 1);
      opened(launch.queue.blas)
          .multiply(launch.stream(), gemm,
                    {launch.input(1, spot.row[2]).data, launch.input(0, spot.row[1]).data,
                     launch.output(spot.row[0]).data, launch.frame.scratch});
    }
  };
  return {enqueue, handles.with(call.device(), [](Blas& blas) { return blas.workspace_bytes(); })};
}

// cuBLASLt does not promise that its relu keeps a NaN, or that its GELU has float32's accuracy. So
// it gets the one never, and the other only with TF32.
Work multiply_with_epilogue(const Call& call, PerDevice<Blas>& handles, bool tf32) {
  const MatmulJob job = matmul_job(call);
  const Gemm gemm = gemm_of(call, job, tf32);
  const bool has_gelu = tf32 && activation_of(call.signature) == MapOp::kGeluByTanh;
  const Blas::Plan fused = handles.with(call.device(), [&](Blas& blas) {
    return gemm.batches * job.batches.rows == 1 ? blas.plan_with_epilogue(gemm, has_gelu) : nullptr;
  });
  const bool adds = call.inputs.size() > 3;
  const Work product = multiply(call, handles, tf32);
  const Work epilogue = plan_epilogue(call, adds ? std::vector{2, 3} : std::vector{2});
  const auto enqueue = [=, activation = plan_epilogue(call, {})](const Launch& launch) {
    const Blas::Operands with{launch.input(1).data, launch.input(0).data,
                              launch.output().data, launch.frame.scratch,
                              launch.input(2).data, adds ? launch.input(3).data : nullptr};
    if (!fused || !are_aligned({with.a, with.b, with.c, with.bias, with.residual}) ||
        !fused(opened(launch.queue.blas), launch.stream(), with)) {
      product.enqueue(launch);
      epilogue.enqueue(launch);
    } else if (!has_gelu) {
      activation.enqueue(launch);
    }
  };
  return {enqueue, product.scratch_bytes};
}

}  // namespace

std::optional<Gemm::Matrix> matrix_of(int64_t rows, int64_t row_stride, int64_t columns,
                                      int64_t column_stride) {
  if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns)) {
    return Gemm::Matrix{false, rows == 1 ? columns : row_stride, 0};
  }
  if ((rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows)) {
    return Gemm::Matrix{true, columns == 1 ? rows : column_stride, 0};
  }
  return std::nullopt;
}

std::optional<Gemm::Matrix> matrix_of(const DescView& desc) {
  if (desc.is_blocked() || std::ranges::min(desc.strides()) < 0) return std::nullopt;
  const int row = desc.rank() - 2;
  return matrix_of(desc.extent(row), desc.stride(row), desc.extent(row + 1), desc.stride(row + 1));
}

void add_cublas(Registrar& registrar, PerDevice<Blas>& handles, bool prefers_tf32) {
  for (const Math math : {Math::kExact, prefers_tf32 ? Math::kTf32 : Math::kTf32ByRule}) {
    const bool tf32 = math != Math::kExact;
    const auto add = [&](const char* op, auto plan) {
      add_kernel(registrar, op, tf32 ? "cublas_tf32" : "cublas",
                 {[math](const Signature& call) { return product_offer(call, math); },
                  [&handles, plan, tf32](const Call& call) { return plan(call, handles, tf32); }});
    };
    add("matmul", multiply);
    add("cuda.matmul", multiply_with_epilogue);
  }
}

}  // namespace opdock::cuda
