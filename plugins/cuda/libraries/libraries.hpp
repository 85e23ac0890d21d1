// cuBLAS and cuDNN, in their own terms but without their headers. A library is loaded by the first
// call that could use it; if it is missing, that call is declined.
#pragma once

#include <atomic>
#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>

#include "cuda/nest.hpp"
#include "cuda/space.hpp"

namespace opdock::cuda {

// C = op(A) op(B), where C has m rows and n columns, and all three are in column-major order.
struct Gemm {
  struct Matrix {
    bool transposed;
    int64_t leading;
    int64_t batch_stride;
  };

  DType dtype;
  bool tf32;
  int64_t m, n, k, batches;
  Matrix a, b, c;
};

// One thread at a time uses one, with its device current.
class Blas {
 public:
  struct Operands {
    const void* a;
    const void* b;
    void* c;
    void* workspace;
    const void* bias = nullptr;      // for each row of C
    const void* residual = nullptr;  // laid out as C
  };
  // It may be run with any Blas of the same device. False if that refuses, having done nothing.
  using Plan = std::function<bool(Blas& blas, Stream stream, const Operands& with)>;

  static std::shared_ptr<Blas> open();

  virtual ~Blas() = default;
  virtual int64_t workspace_bytes() const = 0;
  virtual void multiply(Stream stream, const Gemm& gemm, const Operands& with) = 0;
  // For one product of float32 that are aligned to kVectorBytes, with cuBLASLt's epilogue: a bias,
  // any residual and perhaps GELU's approximation. Null if it has no algorithm for that.
  virtual Plan plan_with_epilogue(const Gemm& gemm, bool has_gelu) = 0;
};

// A convolution or pooling of dense tensors with two or three spatial axes, padded alike on both
// sides of each. A transposed convolution is described as the one that it reverses: from y to x.
struct Sliding {
  using Sizes = std::vector<int>;

  WindowOp op;
  DType dtype;
  bool tf32;
  bool channels_last;  // in x, the filters and y alike
  int groups;
  Sizes x{}, x_strides{}, y{}, y_strides{};
  Sizes filters{};  // for pooling, only the taps count
  Sizes padding{}, stride{}, dilation{};
  bool has_epilogue = false;  // a bias, any residual, and perhaps a relu
  bool rectifies = false;
};

// As Blas.
class Dnn {
 public:
  struct Operands {
    const void* input;
    const void* filters;
    void* output;
    void* workspace;
    bool adds_to_output = false;
    const void* bias = nullptr;
    const void* residual = nullptr;
  };
  struct Plan {
    // As a Blas::Plan.
    std::function<bool(Dnn& dnn, Stream stream, const Operands& with)> enqueue;
    int64_t workspace_bytes = 0;
  };

  static std::shared_ptr<Dnn> open();

  virtual ~Dnn() = default;
  // Without a function if it has no algorithm.
  virtual Plan plan(const Sliding& sliding) = 0;
};

// A static Runtime is destroyed after the libraries, since they were loaded later. From then on
// their objects are left alone.
class ProcessExit {
 public:
  // Once a library has been loaded, so that this is told before that is taken down.
  static void watch() {
    std::atexit([] { has_begun_ = true; });
  }
  static bool has_begun() { return has_begun_; }

 private:
  static inline std::atomic<bool> has_begun_{false};
};

// With its device current.
template <class Object, class Destroy>
std::shared_ptr<Object> owned_by_library(Object* object, Destroy destroy) {
  return owned(object, [destroy](Object* own) {
    if (!ProcessExit::has_begun()) destroy(own);
  });
}

template <class Library>
Library& opened(std::shared_ptr<Library>& handle) {
  if (!handle) handle = Library::open();
  return *handle;
}

// The handles that planning uses: one for each device, made when it is first asked for.
template <class Library>
class PerDevice {
 public:
  // Gives use(handle).
  template <class Use>
  auto with(int64_t device, const Use& use) {
    const std::lock_guard lock(mutex_);
    const DeviceScope scope(device);
    std::shared_ptr<Library>& handle = handles_[device];
    if (!handle) {
      handle = Library::open();
      ProcessExit::watch();
    }
    return use(*handle);
  }

 private:
  std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Library>> handles_;
};

}  // namespace opdock::cuda
