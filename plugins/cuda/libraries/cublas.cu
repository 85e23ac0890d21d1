// The calls of cuBLAS and cuBLASLt. This is host code, named .cu since only the toolkit can compile
// it.
#include <cublasLt.h>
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

cublasComputeType_t compute_of(const Gemm& gemm) {
  if (gemm.dtype == DType::kFloat64) return CUBLAS_COMPUTE_64F;
  return gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

// What cuBLASLt's heuristics have chosen. Any thread may read it.
struct Choice {
  Gemm gemm;
  bool has_gelu;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> a, b, c;
  cublasLtMatmulAlgo_t algorithm{};
};

class Cublas : public Blas {
 public:
  Cublas() {
    cublasHandle_t made = nullptr;
    check(cublasCreate_v2(&made), "starting");
    handle_ = owned_by_library(made, cublasDestroy_v2);
    // Or parts of a sum of 16-bit floats may be rounded to 16 bits.
    check(cublasSetMathMode(made, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "starting");
  }

  int64_t workspace_bytes() const override { return kWorkspaceBytes; }

  void multiply(Stream stream, const Gemm& gemm, const Operands& with) override {
    // Alpha and beta have the compute type.
    static constexpr float kSingles[] = {1, 0};
    static constexpr double kDoubles[] = {1, 0};
    const bool is_double = gemm.dtype == DType::kFloat64;
    const auto scale = [&](int i) -> const void* {
      return is_double ? static_cast<const void*>(&kDoubles[i]) : &kSingles[i];
    };
    const cudaDataType type = type_of(gemm.dtype);
    // In this order, since setting the stream resets the workspace. With a workspace from us,
    // cuBLAS allocates nothing, and streams share nothing.
    check(cublasSetStream_v2(handle_.get(), stream), "taking a stream");
    check(cublasSetWorkspace_v2(handle_.get(), with.workspace, kWorkspaceBytes),
          "taking a workspace");
    check(cublasGemmStridedBatchedEx_64(
              handle_.get(), operation_of(gemm.a), operation_of(gemm.b), gemm.m, gemm.n, gemm.k,
              scale(0), with.a, type, gemm.a.leading, gemm.a.batch_stride, with.b, type,
              gemm.b.leading, gemm.b.batch_stride, scale(1), with.c, type, gemm.c.leading,
              gemm.c.batch_stride, gemm.batches, compute_of(gemm), CUBLAS_GEMM_DEFAULT),
          "multiplying");
  }

  Plan plan_with_epilogue(const Gemm& gemm, bool has_gelu) override {
    Choice choice{gemm, has_gelu, layout(gemm.a, gemm.m, gemm.k), layout(gemm.b, gemm.k, gemm.n),
                  layout(gemm.c, gemm.m, gemm.n)};
    cublasLtMatmulPreference_t raw = nullptr;
    check(cublasLtMatmulPreferenceCreate(&raw), "planning");
    const auto preference = owned_by_library(raw, cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(raw, name, &value, sizeof value), "planning");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(name, uint32_t{kVectorBytes});
    }
    // The heuristics look at the bias's address, for its alignment alone.
    const auto product = describe(choice, reinterpret_cast<const void*>(uintptr_t{kVectorBytes}));
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    if (cublasLtMatmulAlgoGetHeuristic(light_handle(), product.get(), choice.a.get(),
                                       choice.b.get(), choice.c.get(), choice.c.get(), raw, 1,
                                       &best, &found) != CUBLAS_STATUS_SUCCESS ||
        found == 0) {
      return nullptr;
    }
    choice.algorithm = best.algo;
    return [choice](Blas& blas, Stream stream, const Operands& with) {
      return static_cast<Cublas&>(blas).multiply_as(choice, stream, with);
    };
  }

 private:
  // A handle of cuBLAS serves as one of cuBLASLt.
  cublasLtHandle_t light_handle() const {
    return reinterpret_cast<cublasLtHandle_t>(handle_.get());
  }

  // For a matrix that has so many rows and columns once it is transposed, if it is.
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout(const Gemm::Matrix& matrix, int64_t rows,
                                                       int64_t columns) const {
    if (matrix.transposed) std::swap(rows, columns);
    cublasLtMatrixLayout_t made = nullptr;
    check(cublasLtMatrixLayoutCreate(&made, CUDA_R_32F, rows, columns, matrix.leading), "planning");
    return owned_by_library(made, cublasLtMatrixLayoutDestroy);
  }

  // It holds the bias's address, so each call has its own.
  std::shared_ptr<cublasLtMatmulDescOpaque_t> describe(const Choice& choice,
                                                       const void* bias) const {
    cublasLtMatmulDesc_t made = nullptr;
    check(cublasLtMatmulDescCreate(&made, compute_of(choice.gemm), CUDA_R_32F),
          "describing a product");
    std::shared_ptr<cublasLtMatmulDescOpaque_t> product(made, cublasLtMatmulDescDestroy);
    const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      check(cublasLtMatmulDescSetAttribute(made, name, &value, sizeof value),
            "describing a product");
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, operation_of(choice.gemm.a));
    set(CUBLASLT_MATMUL_DESC_TRANSB, operation_of(choice.gemm.b));
    set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        choice.has_gelu ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    return product;
  }

  bool multiply_as(const Choice& choice, Stream stream, const Operands& with) const {
    const float alpha = 1;
    const float beta = with.residual != nullptr ? 1 : 0;
    const cublasStatus_t status = cublasLtMatmul(
        light_handle(), describe(choice, with.bias).get(), &alpha, with.a, choice.a.get(), with.b,
        choice.b.get(), &beta, with.residual != nullptr ? with.residual : with.c, choice.c.get(),
        with.c, choice.c.get(), &choice.algorithm, with.workspace, kWorkspaceBytes, stream);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "multiplying");
    return status == CUBLAS_STATUS_SUCCESS;
  }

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
  // These are found through it too, since it links their library.
  OD_IMPORT(cublasLtMatrixLayoutCreate);
  OD_IMPORT(cublasLtMatrixLayoutDestroy);
  OD_IMPORT(cublasLtMatmulDescCreate);
  OD_IMPORT(cublasLtMatmulDescDestroy);
  OD_IMPORT(cublasLtMatmulDescSetAttribute);
  OD_IMPORT(cublasLtMatmulPreferenceCreate);
  OD_IMPORT(cublasLtMatmulPreferenceDestroy);
  OD_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  OD_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  OD_IMPORT(cublasLtMatmul);

  std::shared_ptr<cublasContext> handle_;
};

}  // namespace

std::shared_ptr<Blas> Blas::open() { return std::make_shared<Cublas>(); }

}  // namespace opdock::cuda
