// What cuBLAS and cuDNN would compute from the plugin's descriptions, in plain loops. This tests
// the descriptions, and nothing of the calls in cublas.cu and cudnn.cu.
#include "cuda/libraries/libraries.hpp"

#include <cmath>

#include "cuda_runtime.h"
#include "opdock/cpp/half.hpp"

namespace opdock::cuda {
namespace {

constexpr int64_t kWorkspaceBytes = 1024;

double get(DType dtype, const void* data, int64_t index, bool tf32) {
  if (dtype == DType::kFloat64) return static_cast<const double*>(data)[index];
  if (dtype == DType::kFloat32) {
    constexpr uint32_t kTenBitsOfMantissa = 0xffffe000U;
    const uint32_t bits = static_cast<const uint32_t*>(data)[index];
    return std::bit_cast<float>(tf32 ? bits & kTenBitsOfMantissa : bits);
  }
  const uint16_t bits = static_cast<const uint16_t*>(data)[index];
  return dtype == DType::kFloat16 ? from_float16(bits) : from_bfloat16(bits);
}

void set(DType dtype, void* data, int64_t index, double value) {
  const auto single = static_cast<float>(value);
  if (dtype == DType::kFloat64) static_cast<double*>(data)[index] = value;
  if (dtype == DType::kFloat32) static_cast<float*>(data)[index] = single;
  if (dtype == DType::kFloat16) static_cast<uint16_t*>(data)[index] = to_float16(single);
  if (dtype == DType::kBFloat16) static_cast<uint16_t*>(data)[index] = to_bfloat16(single);
}

void demand(bool holds, const char* rule) {
  if (!holds) fail(OD_FAILED, "the library would refuse this: ", rule);
}

struct LoopBlas : Blas {
  int64_t workspace_bytes() const override { return kWorkspaceBytes; }

  void multiply(Stream stream, const Gemm& gemm, const void* a, const void* b, void* c,
                void* workspace) override {
    demand(gemm.a.leading >= (gemm.a.transposed ? gemm.k : gemm.m) &&
               gemm.b.leading >= (gemm.b.transposed ? gemm.n : gemm.k) && gemm.c.leading >= gemm.m,
           "a leading dimension is less than the rows");
    demand(!gemm.c.transposed, "C cannot be transposed");
    const auto work = [=] {
      std::memset(workspace, 0, kWorkspaceBytes);
      for (int64_t i = 0; i < gemm.batches * gemm.n * gemm.m; ++i) {
        int64_t batch = i;
        const int64_t row = peel(batch, gemm.m);
        const int64_t column = peel(batch, gemm.n);
        const auto at = [&](const Gemm::Matrix& matrix, int64_t down, int64_t across) {
          if (matrix.transposed) std::swap(down, across);
          return batch * matrix.batch_stride + across * matrix.leading + down;
        };
        double sum = 0;
        for (int64_t k = 0; k < gemm.k; ++k) {
          sum += get(gemm.dtype, a, at(gemm.a, row, k), gemm.tf32) *
                 get(gemm.dtype, b, at(gemm.b, k, column), gemm.tf32);
        }
        set(gemm.dtype, c, at(gemm.c, row, column), sum);
      }
    };
    check_status(emulation::enqueue_library_call(stream, work), "multiplying");
  }
};

// `at` is an index of y.
double slide_at(const Sliding& s, const Dnn::Operands& with, const std::array<int64_t, 5>& at) {
  const int rank = static_cast<int>(s.x.size());
  const int channels = s.filters[1];
  const int64_t first_channel = at[1] / (s.y[1] / s.groups) * channels;
  const int taps = std::reduce(s.filters.begin() + 2, s.filters.end(), 1, std::multiplies());
  double result = s.op == WindowOp::kMaxPool ? -std::numeric_limits<double>::infinity() : 0;
  int inside = 0;
  for (int tap = 0; tap < taps; ++tap) {
    int64_t offset = at[0] * s.x_strides[0];
    bool is_inside = true;
    for (int64_t axis = rank - 1, rest = tap; axis >= 2; --axis) {
      const int64_t index = at[axis] * s.stride[axis - 2] - s.padding[axis - 2] +
                            peel(rest, s.filters[axis]) * s.dilation[axis - 2];
      is_inside = is_inside && index >= 0 && index < s.x[axis];
      offset += index * s.x_strides[axis];
    }
    if (!is_inside) continue;
    ++inside;
    for (int channel = 0; channel < channels; ++channel) {
      double term =
          get(s.dtype, with.x, offset + (first_channel + channel) * s.x_strides[1], s.tf32);
      const int within = s.channels_last ? tap * channels + channel : channel * taps + tap;
      if (s.op == WindowOp::kConv) {
        term *= get(s.dtype, with.filters, at[1] * channels * taps + within, s.tf32);
      }
      // The plugin asks for CUDNN_PROPAGATE_NAN.
      const bool adds = s.op != WindowOp::kMaxPool || std::isnan(term);
      result = adds ? result + term : std::max(result, term);
    }
  }
  if (s.op == WindowOp::kAvgPool) return result / inside;
  return s.op == WindowOp::kAvgPoolWithPadding ? result / taps : result;
}

void slide(const Sliding& s, const Dnn::Operands& with) {
  const int count = std::reduce(s.y.begin(), s.y.end(), 1, std::multiplies());
  for (int i = 0; i < count; ++i) {
    std::array<int64_t, 5> at{};
    int64_t offset = 0;
    for (int64_t axis = std::ssize(s.y) - 1, rest = i; axis >= 0; --axis) {
      at[axis] = peel(rest, s.y[axis]);
      offset += at[axis] * s.y_strides[axis];
    }
    const double before = with.adds_to_y ? get(s.dtype, with.y, offset, false) : 0;
    set(s.dtype, with.y, offset, before + slide_at(s, with, at));
  }
}

struct LoopDnn : Dnn {
  Plan plan(const Sliding& s) override {
    demand(s.x.size() == 4 || s.x.size() == 5, "a tensor has four or five axes");
    demand(std::ranges::min(s.x_strides) > 0 && std::ranges::min(s.y_strides) > 0,
           "strides are positive");
    for (size_t i = 0; i < s.padding.size(); ++i) {
      const int reach = (s.filters[i + 2] - 1) * s.dilation[i] + 1;
      demand(s.y[i + 2] == 1 + (s.x[i + 2] + 2 * s.padding[i] - reach) / s.stride[i],
             "the output's shape follows from the window");
    }
    return {[s](Stream stream, const Operands& with) {
      check_status(emulation::enqueue_library_call(stream, [s, with] { slide(s, with); }),
                   "sliding a window");
    }};
  }
};

}  // namespace

std::shared_ptr<Blas> Blas::open() { return std::make_shared<LoopBlas>(); }
std::shared_ptr<Dnn> Dnn::open() { return std::make_shared<LoopDnn>(); }

}  // namespace opdock::cuda
