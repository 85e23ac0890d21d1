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

// FFT and Winograd are left out: they round more, and spread a NaN beyond its windows.
bool sums_windows(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}
bool sums_windows(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}

struct Convolution {
  std::shared_ptr<cudnnTensorStruct> x, y;
  std::shared_ptr<cudnnFilterStruct> filters;
  std::shared_ptr<cudnnConvolutionStruct> window;
};

class Cudnn : public Dnn {
 public:
  Plan plan(const Sliding& sliding) override {
    if (sliding.op == WindowOp::kConvTranspose) return plan_transposed(sliding);
    return sliding.op == WindowOp::kConv ? plan_convolution(sliding) : plan_pooling(sliding);
  }

 private:
  void check(cudnnStatus_t status, const char* doing, od_code code = OD_FAILED) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    fail(code, "cuDNN, while ", doing, ": ", cudnnGetErrorString(status));
  }
  void accept(cudnnStatus_t status) const { check(status, "planning", OD_UNSUPPORTED); }

  // A plan whose enqueue(cudnn, operands) makes one call. cuDNN may refuse that only then, as it
  // does a pooling of 65,536 samples.
  template <class Enqueue>
  static Plan plan_of(size_t workspace_bytes, Enqueue enqueue) {
    const auto run = [enqueue](Dnn& dnn, Stream stream, const Operands& with) {
      const auto& own = static_cast<Cudnn&>(dnn);
      own.check(own.cudnnSetStream(own.handle_.get(), stream), "taking a stream");
      const cudnnStatus_t status = enqueue(own, with);
      const auto category = CUDNN_STATUS_CATEGORY(status);
      if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM)
        return false;
      own.check(status, "sliding a window");
      return true;
    };
    return {run, static_cast<int64_t>(workspace_bytes)};
  }

  template <class Object>
  std::shared_ptr<Object> make(cudnnStatus_t (*create)(Object**),
                               cudnnStatus_t (*destroy)(Object*)) const {
    Object* object = nullptr;
    accept(create(&object));
    return owned_by_library(object, destroy);
  }

  auto tensor(DType dtype, const Sliding::Sizes& shape, const Sliding::Sizes& strides) const {
    auto made = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    accept(cudnnSetTensorNdDescriptor(made.get(), cudnn_type_of(dtype), count_of(shape),
                                      shape.data(), strides.data()));
    return made;
  }

  Convolution describe(const Sliding& sliding) const {
    const DType dtype = sliding.dtype;
    Convolution conv{tensor(dtype, sliding.x, sliding.x_strides),
                     tensor(dtype, sliding.y, sliding.y_strides),
                     make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor),
                     make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)};
    accept(cudnnSetFilterNdDescriptor(conv.filters.get(), cudnn_type_of(dtype),
                                      sliding.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
                                      count_of(sliding.filters), sliding.filters.data()));
    accept(cudnnSetConvolutionNdDescriptor(
        conv.window.get(), count_of(sliding.padding), sliding.padding.data(), sliding.stride.data(),
        sliding.dilation.data(), CUDNN_CROSS_CORRELATION,
        dtype == DType::kFloat64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
    accept(cudnnSetConvolutionGroupCount(conv.window.get(), sliding.groups));
    accept(cudnnSetConvolutionMathType(conv.window.get(), math_of(sliding)));
    return conv;
  }

  // The first that will do of those that cuDNN's heuristics rank. No clock has a say in it.
  // ask_bytes(algorithm, &bytes) is for the descriptor's own math, which a rank's need not be.
  template <class Rank, class Ask>
  static std::optional<Rank> best_of(std::span<const Rank> ranks, const Ask& ask_bytes) {
    for (Rank rank : ranks) {
      if (rank.status == CUDNN_STATUS_SUCCESS && rank.determinism == CUDNN_DETERMINISTIC &&
          sums_windows(rank.algo) && ask_bytes(rank.algo, &rank.memory) == CUDNN_STATUS_SUCCESS &&
          rank.memory <= kMostWorkspaceBytes) {
        return rank;
      }
    }
    return std::nullopt;
  }

  Plan plan_convolution(const Sliding& sliding) const {
    using Rank = cudnnConvolutionFwdAlgoPerf_t;
    const DType dtype = sliding.dtype;
    const Convolution conv = describe(sliding);
    std::array<Rank, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranks{};
    int count = 0;
    accept(cudnnGetConvolutionForwardAlgorithm_v7(handle_.get(), conv.x.get(), conv.filters.get(),
                                                  conv.window.get(), conv.y.get(), ranks.size(),
                                                  &count, ranks.data()));
    const auto best =
        best_of<Rank>(std::span(ranks).first(count), [&](auto algorithm, size_t* bytes) {
          return cudnnGetConvolutionForwardWorkspaceSize(handle_.get(), conv.x.get(),
                                                         conv.filters.get(), conv.window.get(),
                                                         conv.y.get(), algorithm, bytes);
        });
    if (!best) return {};
    if (sliding.has_epilogue) return plan_with_epilogue(sliding, conv, *best);
    return plan_of(best->memory, [=, rank = *best](const Cudnn& own, const Operands& with) {
      return own.cudnnConvolutionForward(
          own.handle_.get(), scale(dtype, 1), conv.x.get(), with.input, conv.filters.get(),
          with.filters, conv.window.get(), rank.algo, with.workspace, rank.memory,
          scale(dtype, with.adds_to_output ? 1 : 0), conv.y.get(), with.output);
    });
  }

  Plan plan_with_epilogue(const Sliding& sliding, const Convolution& conv,
                          const cudnnConvolutionFwdAlgoPerf_t& rank) const {
    // Only this algorithm can go without an activation.
    if (!sliding.rectifies && rank.algo != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM)
      return {};
    const DType dtype = sliding.dtype;
    const int filters = sliding.y[1];
    Sliding::Sizes shape(sliding.y.size(), 1);
    Sliding::Sizes strides(shape.size(), sliding.channels_last ? filters : 1);
    shape[1] = strides[0] = filters;
    strides[1] = 1;
    const auto bias = tensor(dtype, shape, strides);
    const auto activation = make(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);
    accept(cudnnSetActivationDescriptor(
        activation.get(), sliding.rectifies ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY,
        CUDNN_PROPAGATE_NAN, 0));
    return plan_of(rank.memory, [=](const Cudnn& own, const Operands& with) {
      const bool adds = with.residual != nullptr;
      return own.cudnnConvolutionBiasActivationForward(
          own.handle_.get(), scale(dtype, 1), conv.x.get(), with.input, conv.filters.get(),
          with.filters, conv.window.get(), rank.algo, with.workspace, rank.memory,
          scale(dtype, adds ? 1 : 0), conv.y.get(), adds ? with.residual : with.output, bias.get(),
          with.bias, activation.get(), conv.y.get(), with.output);
    });
  }

  Plan plan_transposed(const Sliding& sliding) const {
    using Rank = cudnnConvolutionBwdDataAlgoPerf_t;
    const DType dtype = sliding.dtype;
    const Convolution conv = describe(sliding);
    std::array<Rank, 2 * CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT> ranks{};
    int count = 0;
    accept(cudnnGetConvolutionBackwardDataAlgorithm_v7(
        handle_.get(), conv.filters.get(), conv.y.get(), conv.window.get(), conv.x.get(),
        ranks.size(), &count, ranks.data()));
    const auto best =
        best_of<Rank>(std::span(ranks).first(count), [&](auto algorithm, size_t* bytes) {
          return cudnnGetConvolutionBackwardDataWorkspaceSize(handle_.get(), conv.filters.get(),
                                                              conv.y.get(), conv.window.get(),
                                                              conv.x.get(), algorithm, bytes);
        });
    if (!best) return {};
    return plan_of(best->memory, [=, rank = *best](const Cudnn& own, const Operands& with) {
      return own.cudnnConvolutionBackwardData(
          own.handle_.get(), scale(dtype, 1), conv.filters.get(), with.filters, conv.y.get(),
          with.input, conv.window.get(), rank.algo, with.workspace, rank.memory,
          scale(dtype, with.adds_to_output ? 1 : 0), conv.x.get(), with.output);
    });
  }

  Plan plan_pooling(const Sliding& sliding) const {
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
    return plan_of(0, [=](const Cudnn& own, const Operands& with) {
      return own.cudnnPoolingForward(own.handle_.get(), pool.get(), scale(dtype, 1), x.get(),
                                     with.input, scale(dtype, 0), y.get(), with.output);
    });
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
  OD_IMPORT(cudnnGetConvolutionForwardAlgorithm_v7);
  OD_IMPORT(cudnnConvolutionBiasActivationForward);
  OD_IMPORT(cudnnCreateActivationDescriptor);
  OD_IMPORT(cudnnDestroyActivationDescriptor);
  OD_IMPORT(cudnnSetActivationDescriptor);
  OD_IMPORT(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  OD_IMPORT(cudnnGetConvolutionBackwardDataWorkspaceSize);
  OD_IMPORT(cudnnConvolutionBackwardData);
  OD_IMPORT(cudnnCreatePoolingDescriptor);
  OD_IMPORT(cudnnDestroyPoolingDescriptor);
  OD_IMPORT(cudnnSetPoolingNdDescriptor);
  OD_IMPORT(cudnnPoolingForward);

  const std::shared_ptr<cudnnContext> handle_ = make(cudnnCreate, cudnnDestroy);
};

}  // namespace

std::shared_ptr<Dnn> Dnn::open() { return std::make_shared<Cudnn>(); }

}  // namespace opdock::cuda
