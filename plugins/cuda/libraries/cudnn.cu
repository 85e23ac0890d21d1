// The calls of cuDNN. This is host code, named .cu since only the toolkit can compile it.
#include <cudnn.h>

#include "cuda/libraries/libraries.hpp"
#include "cuda/libraries/loader.hpp"

namespace opdock::cuda {
namespace {

constexpr size_t kMostWorkspaceBytes = 1U << 30U;

cudnnDataType_t cudnn_type_of(DType dtype) {
  if (dtype == DType::kFloat16) return CUDNN_DATA_HALF;
  if (dtype == DType::kBFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::kFloat32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

// The default lets float32 be computed in TF32; only CUDNN_FMA_MATH forbids it.
cudnnMathType_t math_of(const Sliding& sliding) {
  if (size_of(sliding.dtype) == 2) return CUDNN_TENSOR_OP_MATH;
  return sliding.dtype == DType::kFloat32 && !sliding.tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

// 0 or 1, as an alpha or a beta: a double for float64, and otherwise a float.
const void* scale(DType dtype, int value) {
  static constexpr float kSingles[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  return dtype == DType::kFloat64 ? static_cast<const void*>(&kDoubles[value]) : &kSingles[value];
}

int count_of(const Sliding::Sizes& sizes) { return static_cast<int>(sizes.size()); }

class Cudnn : public Dnn {
 public:
  Plan plan(const Sliding& sliding) override {
    return sliding.op == WindowOp::kConv ? plan_convolution(sliding) : plan_pooling(sliding);
  }

 private:
  void check(cudnnStatus_t status, const char* doing, od_code code = OD_FAILED) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    fail(code, "cuDNN, while ", doing, ": ", cudnnGetErrorString(status));
  }
  void accept(cudnnStatus_t status) const { check(status, "planning", OD_UNSUPPORTED); }

  template <class Object>
  std::shared_ptr<Object> make(cudnnStatus_t (*create)(Object**),
                               cudnnStatus_t (*destroy)(Object*)) const {
    Object* object = nullptr;
    accept(create(&object));
    return {object, destroy};
  }

  auto tensor(DType dtype, const Sliding::Sizes& shape, const Sliding::Sizes& strides) const {
    auto made = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    accept(cudnnSetTensorNdDescriptor(made.get(), cudnn_type_of(dtype), count_of(shape),
                                      shape.data(), strides.data()));
    return made;
  }

  Plan plan_convolution(const Sliding& sliding) {
    const DType dtype = sliding.dtype;
    const auto x = tensor(dtype, sliding.x, sliding.x_strides);
    const auto y = tensor(dtype, sliding.y, sliding.y_strides);
    const auto filters = make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
    accept(cudnnSetFilterNdDescriptor(filters.get(), cudnn_type_of(dtype),
                                      sliding.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
                                      count_of(sliding.filters), sliding.filters.data()));
    const auto conv = make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
    accept(cudnnSetConvolutionNdDescriptor(
        conv.get(), count_of(sliding.padding), sliding.padding.data(), sliding.stride.data(),
        sliding.dilation.data(), CUDNN_CROSS_CORRELATION,
        dtype == DType::kFloat64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
    accept(cudnnSetConvolutionGroupCount(conv.get(), sliding.groups));
    accept(cudnnSetConvolutionMathType(conv.get(), math_of(sliding)));

    // FFT and Winograd are left out: they round more, and spread a NaN beyond its windows.
    const std::lock_guard planning(mutex_);
    for (const auto algorithm : {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                                 CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM}) {
      size_t bytes = 0;
      if (cudnnGetConvolutionForwardWorkspaceSize(handle_.get(), x.get(), filters.get(), conv.get(),
                                                  y.get(), algorithm,
                                                  &bytes) != CUDNN_STATUS_SUCCESS ||
          bytes > kMostWorkspaceBytes) {
        continue;
      }
      const auto enqueue = [=, this](Stream stream, const Operands& with) {
        const std::lock_guard lock(mutex_);
        check(cudnnSetStream(handle_.get(), stream), "taking a stream");
        check(
            cudnnConvolutionForward(handle_.get(), scale(dtype, 1), x.get(), with.x, filters.get(),
                                    with.filters, conv.get(), algorithm, with.workspace, bytes,
                                    scale(dtype, with.adds_to_y ? 1 : 0), y.get(), with.y),
            "convolving");
      };
      return {enqueue, static_cast<int64_t>(bytes)};
    }
    decline("cuDNN has no algorithm for it");
  }

  Plan plan_pooling(const Sliding& sliding) {
    const DType dtype = sliding.dtype;
    const auto x = tensor(dtype, sliding.x, sliding.x_strides);
    const auto y = tensor(dtype, sliding.y, sliding.y_strides);
    const auto pool = make(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);
    const cudnnPoolingMode_t mode = sliding.op == WindowOp::kMaxPool ? CUDNN_POOLING_MAX
                                    : sliding.op == WindowOp::kAvgPool
                                        ? CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING
                                        : CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
    accept(cudnnSetPoolingNdDescriptor(pool.get(), mode, CUDNN_PROPAGATE_NAN,
                                       count_of(sliding.padding), &sliding.filters[2],
                                       sliding.padding.data(), sliding.stride.data()));
    return {[=, this](Stream stream, const Operands& with) {
      const std::lock_guard lock(mutex_);
      check(cudnnSetStream(handle_.get(), stream), "taking a stream");
      check(cudnnPoolingForward(handle_.get(), pool.get(), scale(dtype, 1), x.get(), with.x,
                                scale(dtype, 0), y.get(), with.y),
            "pooling");
    }};
  }

  const SharedLibrary library{text("libcudnn.so.", CUDNN_MAJOR)};
  OD_IMPORT(cudnnCreate);
  OD_IMPORT(cudnnDestroy);
  OD_IMPORT(cudnnGetErrorString);
  OD_IMPORT(cudnnSetStream);
  OD_IMPORT(cudnnCreateTensorDescriptor);
  OD_IMPORT(cudnnDestroyTensorDescriptor);
  OD_IMPORT(cudnnSetTensorNdDescriptor);
  OD_IMPORT(cudnnCreateFilterDescriptor);
  OD_IMPORT(cudnnDestroyFilterDescriptor);
  OD_IMPORT(cudnnSetFilterNdDescriptor);
  OD_IMPORT(cudnnCreateConvolutionDescriptor);
  OD_IMPORT(cudnnDestroyConvolutionDescriptor);
  OD_IMPORT(cudnnSetConvolutionNdDescriptor);
  OD_IMPORT(cudnnSetConvolutionGroupCount);
  OD_IMPORT(cudnnSetConvolutionMathType);
  OD_IMPORT(cudnnGetConvolutionForwardWorkspaceSize);
  OD_IMPORT(cudnnConvolutionForward);
  OD_IMPORT(cudnnCreatePoolingDescriptor);
  OD_IMPORT(cudnnDestroyPoolingDescriptor);
  OD_IMPORT(cudnnSetPoolingNdDescriptor);
  OD_IMPORT(cudnnPoolingForward);

  std::mutex mutex_;
  const std::shared_ptr<cudnnContext> handle_ = make(cudnnCreate, cudnnDestroy);
};

}  // namespace

std::shared_ptr<Dnn> Dnn::open() { return std::make_shared<Cudnn>(); }

}  // namespace opdock::cuda
