// The calls of cuBLAS. This is host code, named .cu since only the toolkit can compile it.
#include <cublas_v2.h>

#include "cuda/libraries/libraries.hpp"
#include "cuda/libraries/loader.hpp"

namespace opdock::cuda {
namespace {

constexpr int64_t kWorkspaceBytes = 32 << 20;  // what cuBLAS wants on sm_90

cudaDataType type_of(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasOperation_t operation_of(const Gemm::Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

class Cublas : public Blas {
 public:
  Cublas() {
    cublasHandle_t made = nullptr;
    check(cublasCreate_v2(&made), "starting");
    handle_ = {made, cublasDestroy_v2};
    // Or parts of a sum of 16-bit floats may be rounded to 16 bits.
    check(cublasSetMathMode(made, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "starting");
  }

  int64_t workspace_bytes() const override { return kWorkspaceBytes; }

  void multiply(Stream stream, const Gemm& gemm, const void* a, const void* b, void* c,
                void* workspace) override {
    // Alpha and beta have the compute type.
    static constexpr float kSingles[] = {1, 0};
    static constexpr double kDoubles[] = {1, 0};
    const bool is_double = gemm.dtype == DType::kFloat64;
    const auto scale = [&](int i) -> const void* {
      return is_double ? static_cast<const void*>(&kDoubles[i]) : &kSingles[i];
    };
    const cublasComputeType_t compute = is_double   ? CUBLAS_COMPUTE_64F
                                        : gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                    : CUBLAS_COMPUTE_32F;
    const cudaDataType type = type_of(gemm.dtype);
    const std::lock_guard lock(mutex_);
    // In this order, since setting the stream resets the workspace. With a workspace from us,
    // cuBLAS allocates nothing, and streams share nothing.
    check(cublasSetStream_v2(handle_.get(), stream), "taking a stream");
    check(cublasSetWorkspace_v2(handle_.get(), workspace, kWorkspaceBytes), "taking a workspace");
    check(cublasGemmStridedBatchedEx_64(
              handle_.get(), operation_of(gemm.a), operation_of(gemm.b), gemm.m, gemm.n, gemm.k,
              scale(0), a, type, gemm.a.leading, gemm.a.batch_stride, b, type, gemm.b.leading,
              gemm.b.batch_stride, scale(1), c, type, gemm.c.leading, gemm.c.batch_stride,
              gemm.batches, compute, CUBLAS_GEMM_DEFAULT),
          "multiplying");
  }

 private:
  void check(cublasStatus_t status, const char* doing) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    fail(status == CUBLAS_STATUS_ALLOC_FAILED ? OD_OUT_OF_MEMORY : OD_FAILED, "cuBLAS, while ",
         doing, ": ", cublasGetStatusString(status));
  }

  const SharedLibrary library{text("libcublas.so.", CUBLAS_VER_MAJOR)};
  OD_IMPORT(cublasCreate_v2);
  OD_IMPORT(cublasDestroy_v2);
  OD_IMPORT(cublasGetStatusString);
  OD_IMPORT(cublasSetMathMode);
  OD_IMPORT(cublasSetStream_v2);
  OD_IMPORT(cublasSetWorkspace_v2);
  OD_IMPORT(cublasGemmStridedBatchedEx_64);

  std::mutex mutex_;
  std::shared_ptr<cublasContext> handle_;
};

}  // namespace

std::shared_ptr<Blas> Blas::open() { return std::make_shared<Cublas>(); }

}  // namespace opdock::cuda
