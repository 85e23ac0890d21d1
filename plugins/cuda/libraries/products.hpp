// Matrices as cuBLAS reads them: by columns. So it sees one that lies by rows as its transpose,
// which suits us: it is asked for the transpose of the result, which is b' a'.
#pragma once

#include "cuda/kernel.hpp"
#include "cuda/libraries/libraries.hpp"

namespace opdock::cuda {

inline constexpr double kProductFlopsPerNs = 40'000;

// None if it cannot read it as it lies.
std::optional<Gemm::Matrix> matrix_of(int64_t rows, int64_t row_stride, int64_t columns,
                                      int64_t column_stride);
std::optional<Gemm::Matrix> matrix_of(const DescView& desc);

inline Gemm::Matrix transposed(Gemm::Matrix matrix) {
  matrix.transposed = !matrix.transposed;
  return matrix;
}

// A view may start anywhere, but the libraries plan for aligned tensors.
inline bool are_aligned(std::initializer_list<const void*> addresses) {
  return std::ranges::all_of(addresses, [](const void* address) {
    return reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0;
  });
}

}  // namespace opdock::cuda
