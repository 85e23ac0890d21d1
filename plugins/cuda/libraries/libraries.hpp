// cuBLAS and cuDNN, in their own terms but without their headers. A library is loaded by the first
// call that could use it; if it is missing, that call is declined.
#pragma once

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

// Any thread may use one, with its device current.
class Blas {
 public:
  static std::shared_ptr<Blas> open();

  virtual ~Blas() = default;
  virtual int64_t workspace_bytes() const = 0;
  virtual void multiply(Stream stream, const Gemm& gemm, const void* a, const void* b, void* c,
                        void* workspace) = 0;
};

// A convolution or pooling of dense tensors with two or three spatial axes, padded alike on both
// sides of each.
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
};

// As Blas.
class Dnn {
 public:
  struct Operands {
    const void* x;
    const void* filters;
    void* y;
    void* workspace;
    bool adds_to_y;
  };
  struct Plan {
    std::function<void(Stream, const Operands&)> enqueue;
    int64_t workspace_bytes = 0;
  };

  static std::shared_ptr<Dnn> open();

  virtual ~Dnn() = default;
  // May decline. The plan must not be run after this object is gone.
  virtual Plan plan(const Sliding& sliding) = 0;
};

// One handle of a library for each device, made when it is first asked for.
template <class Library>
class PerDevice {
 public:
  std::shared_ptr<Library> on(int64_t device) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Library>& handle = handles_[device];
    if (!handle) {
      const DeviceScope scope(device);
      handle = Library::open();
    }
    return handle;
  }

 private:
  std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Library>> handles_;
};

}  // namespace opdock::cuda
