// Row functions: one operator over contiguous elements. They know nothing of layouts or threads.
// Each lookup answers for the best Highway target at the time.
#pragma once

#include <tuple>

#include "opdock/cpp/dtype.hpp"

namespace opdock::simd {

// No row function takes more elements at a time.
inline constexpr int64_t kMaxLanes = 16;

// An input of a row function: a whole row, or kMaxLanes elements that repeat along it.
struct Source {
  static constexpr int64_t kWhole = -1;
  static constexpr int64_t kRepeating = kMaxLanes - 1;

  template <class T>
  const T* at(int64_t index) const {
    return reinterpret_cast<const T*>(data) + (index & index_mask);
  }

  const std::byte* data;
  int64_t index_mask;
};

// The output may be the very memory of an input of its dtype.
using RowFunction = void (*)(std::byte* output, const Source* inputs, int64_t count);

// The dtype that arithmetic on `dtype` is done in. It holds every value of `dtype`.
constexpr DType working_dtype(DType dtype) {
  if (is_float(dtype)) return dtype == DType::kFloat64 ? dtype : DType::kFloat32;
  if (dtype == DType::kUInt32) return DType::kInt64;
  return size_of(dtype) < 4 ? DType::kInt32 : dtype;
}

// Calls visit(T{}) with the type of a working dtype.
template <class Visit>
auto with_working_type(DType dtype, const Visit& visit) {
  if (dtype == DType::kFloat32) return visit(float{});
  if (dtype == DType::kFloat64) return visit(double{});
  if (dtype == DType::kInt32) return visit(int32_t{});
  if (dtype == DType::kInt64) return visit(int64_t{});
  return visit(uint64_t{});
}

// Calls visit(T{}) with the unsigned type of `size` bytes.
template <class Visit>
auto with_bits(int64_t size, const Visit& visit) {
  if (size == 1) return visit(uint8_t{});
  if (size == 2) return visit(uint16_t{});
  if (size == 4) return visit(uint32_t{});
  return visit(uint64_t{});
}

// An elementwise operator on a working dtype, or null. Logic, `where` and `copy` take any dtype.
RowFunction find_arithmetic(std::string_view op, DType dtype);
RowFunction find_transcendental(std::string_view op, DType dtype);

// `cast`, from a working dtype to any, or from any to its working dtype.
RowFunction find_conversion(DType from, DType to);

// The name of the Highway target that lookups answer for.
const char* target_name();

}  // namespace opdock::simd
