// matmul by cuBLAS.
#include "cuda/direct.hpp"
#include "cuda/libraries/libraries.hpp"

namespace opdock::cuda {
namespace {

constexpr double kProductFlopsPerNs = 40'000;

// cuBLAS reads a matrix by columns, and so sees one that lies by rows as its transpose. That suits
// us: it is asked for the transpose of the result, which is b' a'.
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

Offer product_offer(const Signature& call, bool tf32) {
  const DescView out = call.output();
  if (tf32 && out.dtype() != DType::kFloat32) decline("it takes only float32");
  if (!is_float(out.dtype())) decline("it takes only floats");
  if (call.input(0).elements() == 0) decline("its sums have no terms");
  Offer made{.cost_ns = tf32 ? kOnlyByRuleNs : cost_ns(call, flops_of(call), kProductFlopsPerNs)};
  for (const DescView input : {call.input(0), call.input(1)}) {
    made.inputs.push_back(matrix_of(input) ? std::nullopt : std::optional(Desc::plain(input)));
  }
  const auto required = out.has_layout() ? matrix_of(out) : std::nullopt;
  if (!required || required->transposed) made.outputs.emplace_back(Desc::plain(out));
  return made;
}

Work multiply(const Call& call, const std::shared_ptr<Blas>& blas, bool tf32) {
  const MatmulJob job = matmul_job(call);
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
  // cuBLAS takes one loop of batches, and the others are ours.
  const auto enqueue = [blas, gemm, batches](const Launch& launch) {
    for (int64_t row = 0; row < batches.rows; ++row) {
      const Spot<3> spot = batches.spot(row * batches.extent[0], 1);
      blas->multiply(launch.stream(), gemm, launch.input(1, spot.row[2]).data,
                     launch.input(0, spot.row[1]).data, launch.output(spot.row[0]).data,
                     launch.frame.scratch);
    }
  };
  return {enqueue, blas->workspace_bytes()};
}

}  // namespace

void add_cublas(Registrar& registrar) {
  auto& handles = registrar.keep<PerDevice<Blas>>();
  for (const bool tf32 : {false, true}) {
    const auto plan = [&handles, tf32](const Call& call) {
      return multiply(call, handles.on(call.device()), tf32);
    };
    add_kernel(registrar, "matmul", tf32 ? "cublas_tf32" : "cublas",
               {[tf32](const Signature& call) { return product_offer(call, tf32); }, plan});
  }
}

}  // namespace opdock::cuda
