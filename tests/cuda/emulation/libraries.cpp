// What cuBLAS, cuDNN and CUB would compute from the plugin's descriptions, in plain loops. This
// tests the descriptions, and nothing of the calls in libraries/*.cu.
#include "cuda/libraries/libraries.hpp"

#include <cmath>

#include "cuda/libraries/cub.hpp"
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

bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// Like the real ones, the libraries are loaded with their first handle, and gone before any static
// object that is older than that.
class Handle {
 public:
  Handle() {
    static const struct Loaded {
      ~Loaded() { is_unloaded = true; }
    } loaded;
  }

 private:
  static inline bool is_unloaded = false;
  std::shared_ptr<Handle> native_ = owned_by_library(this, [](Handle* /*own*/) {
    if (is_unloaded) std::abort();
  });
};

void multiply_by_loops(const Gemm& gemm, const Blas::Operands& with, bool has_gelu) {
  std::memset(with.workspace, 0, kWorkspaceBytes);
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
      sum += get(gemm.dtype, with.a, at(gemm.a, row, k), gemm.tf32) *
             get(gemm.dtype, with.b, at(gemm.b, k, column), gemm.tf32);
    }
    if (with.residual != nullptr)
      sum += get(gemm.dtype, with.residual, at(gemm.c, row, column), false);
    if (with.bias != nullptr) sum += get(gemm.dtype, with.bias, row, false);
    if (has_gelu)
      sum *= (1 + std::tanh(0.7978845608028654 * (sum + 0.044715 * sum * sum * sum))) / 2;
    set(gemm.dtype, with.c, at(gemm.c, row, column), sum);
  }
}

struct LoopBlas : Blas, Handle {
  int64_t workspace_bytes() const override { return kWorkspaceBytes; }

  void multiply(Stream stream, const Gemm& gemm, const Operands& with) override {
    demand(with.bias == nullptr && with.residual == nullptr, "only cuBLASLt has an epilogue");
    enqueue(stream, gemm, with, false);
  }

  Plan plan_with_epilogue(const Gemm& gemm, bool has_gelu) override {
    demand(gemm.dtype == DType::kFloat32 && gemm.batches == 1, "it is one product of float32");
    return [=](Blas& blas, Stream stream, const Operands& with) {
      for (const void* address :
           {with.a, with.b, static_cast<const void*>(with.c), with.bias, with.residual})
        demand(is_aligned(address, kVectorBytes), "operands are as aligned as was planned");
      static_cast<LoopBlas&>(blas).enqueue(stream, gemm, with, has_gelu);
      return true;
    };
  }

  void enqueue(Stream stream, const Gemm& gemm, const Operands& with, bool has_gelu) {
    demand(gemm.a.leading >= (gemm.a.transposed ? gemm.k : gemm.m) &&
               gemm.b.leading >= (gemm.b.transposed ? gemm.n : gemm.k) && gemm.c.leading >= gemm.m,
           "a leading dimension is less than the rows");
    demand(!gemm.c.transposed, "C cannot be transposed");
    demand(is_aligned(with.workspace, 256), "the workspace is aligned to 256 bytes");
    const auto work = [=] { multiply_by_loops(gemm, with, has_gelu); };
    check_status(emulation::enqueue_library_call(stream, work, this), "multiplying");
  }
};

// Calls visit(offset in x, offset in the filters) for each term of the element of y at `at`.
template <class Visit>
void for_each_term(const Sliding& s, const std::array<int64_t, 5>& at, const Visit& visit) {
  const int rank = static_cast<int>(s.x.size());
  const int channels = s.filters[1];
  const int64_t first_channel = at[1] / (s.y[1] / s.groups) * channels;
  const int taps = std::reduce(s.filters.begin() + 2, s.filters.end(), 1, std::multiplies());
  for (int tap = 0; tap < taps; ++tap) {
    int64_t offset = at[0] * s.x_strides[0];
    bool is_inside = true;
    for (int64_t axis = rank - 1, rest = tap; axis >= 2; --axis) {
      const int64_t index = at[axis] * s.stride[axis - 2] - s.padding[axis - 2] +
                            peel(rest, s.filters[axis]) * s.dilation[axis - 2];
      is_inside = is_inside && index >= 0 && index < s.x[axis];
      offset += index * s.x_strides[axis];
    }
    for (int channel = 0; is_inside && channel < channels; ++channel) {
      const int within = s.channels_last ? tap * channels + channel : channel * taps + tap;
      visit(offset + (first_channel + channel) * s.x_strides[1], at[1] * channels * taps + within);
    }
  }
}

double slide_at(const Sliding& s, const Dnn::Operands& with, const std::array<int64_t, 5>& at) {
  double result = s.op == WindowOp::kMaxPool ? -std::numeric_limits<double>::infinity() : 0;
  int inside = 0;
  for_each_term(s, at, [&](int64_t x, int64_t filter) {
    ++inside;
    double term = get(s.dtype, with.input, x, s.tf32);
    if (s.op == WindowOp::kConv) term *= get(s.dtype, with.filters, filter, s.tf32);
    // The plugin asks for CUDNN_PROPAGATE_NAN.
    const bool adds = s.op != WindowOp::kMaxPool || std::isnan(term);
    result = adds ? result + term : std::max(result, term);
  });
  if (s.op == WindowOp::kAvgPool) return result / inside;
  if (s.op != WindowOp::kAvgPoolWithPadding) return result;
  return result / std::reduce(s.filters.begin() + 2, s.filters.end(), 1, std::multiplies());
}

void slide(const Sliding& s, const Dnn::Operands& with) {
  const bool is_transposed = s.op == WindowOp::kConvTranspose;
  const auto count = [](const Sliding::Sizes& shape) {
    return std::reduce(shape.begin(), shape.end(), 1, std::multiplies());
  };
  std::vector<double> sums(count(is_transposed ? s.x : s.y));
  for (int i = 0; i < count(s.y); ++i) {
    std::array<int64_t, 5> at{};
    int64_t offset = 0;
    for (int64_t axis = std::ssize(s.y) - 1, rest = i; axis >= 0; --axis) {
      at[axis] = peel(rest, s.y[axis]);
      offset += at[axis] * s.y_strides[axis];
    }
    if (is_transposed) {
      for_each_term(s, at, [&](int64_t x, int64_t filter) {
        sums[x] +=
            get(s.dtype, with.input, offset, s.tf32) * get(s.dtype, with.filters, filter, s.tf32);
      });
      continue;
    }
    double& sum = sums[offset] = slide_at(s, with, at);
    if (s.has_epilogue) sum += get(s.dtype, with.bias, at[1], false);
    if (with.residual != nullptr) sum += get(s.dtype, with.residual, offset, false);
    if (s.has_epilogue && s.rectifies && sum < 0) sum = 0;
  }
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    set(s.dtype, with.output, i,
        sums[i] + (with.adds_to_output ? get(s.dtype, with.output, i, false) : 0));
}

struct LoopDnn : Dnn, Handle {
  Plan plan(const Sliding& s) override {
    demand(s.x.size() == 4 || s.x.size() == 5, "a tensor has four or five axes");
    demand(std::ranges::min(s.x_strides) > 0 && std::ranges::min(s.y_strides) > 0,
           "strides are positive");
    for (size_t i = 0; i < s.padding.size(); ++i) {
      const int reach = (s.filters[i + 2] - 1) * s.dilation[i] + 1;
      demand(s.y[i + 2] == 1 + (s.x[i + 2] + 2 * s.padding[i] - reach) / s.stride[i],
             "the output's shape follows from the window");
    }
    return {[s](Dnn& dnn, Stream stream, const Operands& with) {
      const bool pools = s.op != WindowOp::kConv && s.op != WindowOp::kConvTranspose;
      if (pools && s.x[0] > UINT16_MAX) return false;
      demand(s.has_epilogue == (with.bias != nullptr), "only an epilogue has a bias");
      check_status(emulation::enqueue_library_call(
                       stream, [s, with] { slide(s, with); }, &dnn),
                   "sliding a window");
      return true;
    }};
  }
};

}  // namespace

std::shared_ptr<Blas> Blas::open() { return std::make_shared<LoopBlas>(); }
std::shared_ptr<Dnn> Dnn::open() { return std::make_shared<LoopDnn>(); }

int64_t sorting_bytes(int64_t /*count*/) { return kWorkspaceBytes; }
int64_t selecting_bytes(int64_t /*count*/) { return kWorkspaceBytes; }

void sort_pairs(Stream stream, Pairs from, Pairs to, int64_t count, int first_bit, int end_bit,
                Workspace workspace) {
  demand(first_bit < end_bit, "it sorts by some bits");
  const auto work = [=] {
    std::memset(workspace.memory, 0, kWorkspaceBytes);
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t i) {
      return from.keys[i] << (64 - end_bit) >> (64 - end_bit + first_bit);
    });
    for (int64_t i = 0; i < count; ++i) {
      to.keys[i] = from.keys[order[i]];
      to.values[i] = from.values[order[i]];
    }
  };
  check_status(emulation::enqueue_library_call(stream, work), "sorting");
}

void select_positions(Stream stream, const uint8_t* flags, int64_t count, int64_t* positions,
                      int64_t* found, Workspace workspace) {
  const auto work = [=] {
    std::memset(workspace.memory, 0, kWorkspaceBytes);
    *found = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (flags[i] != 0) positions[(*found)++] = i;
    }
  };
  check_status(emulation::enqueue_library_call(stream, work), "selecting");
}

}  // namespace opdock::cuda
