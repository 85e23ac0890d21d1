// Element types.
#pragma once

#include <array>
#include <optional>

#include "opdock/cpp/error.hpp"

namespace opdock {

enum class DType : od_dtype {
  kBool = OD_BOOL,
  kInt8 = OD_INT8,
  kInt16 = OD_INT16,
  kInt32 = OD_INT32,
  kInt64 = OD_INT64,
  kUInt8 = OD_UINT8,
  kUInt16 = OD_UINT16,
  kUInt32 = OD_UINT32,
  kUInt64 = OD_UINT64,
  kFloat16 = OD_FLOAT16,
  kBFloat16 = OD_BFLOAT16,
  kFloat32 = OD_FLOAT32,
  kFloat64 = OD_FLOAT64,
};

struct NamedDType {
  DType dtype;
  std::string_view name;
};

// Later versions may append to it.
inline constexpr std::array<NamedDType, 13> kDTypes{{
    {DType::kBool, "bool"},
    {DType::kInt8, "int8"},
    {DType::kInt16, "int16"},
    {DType::kInt32, "int32"},
    {DType::kInt64, "int64"},
    {DType::kUInt8, "uint8"},
    {DType::kUInt16, "uint16"},
    {DType::kUInt32, "uint32"},
    {DType::kUInt64, "uint64"},
    {DType::kFloat16, "float16"},
    {DType::kBFloat16, "bfloat16"},
    {DType::kFloat32, "float32"},
    {DType::kFloat64, "float64"},
}};

constexpr od_dtype raw(DType dtype) { return static_cast<od_dtype>(dtype); }
// In bytes, of a dtype in kDTypes.
constexpr int64_t size_of(DType dtype) { return ((raw(dtype) >> 8U) & 0xffU) / 8; }
constexpr bool is_signed_integer(DType dtype) { return (raw(dtype) & 0xffU) == (OD_INT8 & 0xffU); }
constexpr bool is_unsigned_integer(DType dtype) {
  return (raw(dtype) & 0xffU) == (OD_UINT8 & 0xffU);
}
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || is_unsigned_integer(dtype);
}
constexpr bool is_float(DType dtype) {
  return (raw(dtype) & 0xffU) == (OD_FLOAT32 & 0xffU) || dtype == DType::kBFloat16;
}

constexpr std::string_view name_of(DType dtype) {
  for (const NamedDType& entry : kDTypes) {
    if (entry.dtype == dtype) return entry.name;
  }
  return "unknown";
}

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (const NamedDType& entry : kDTypes) {
    if (entry.name == name) return entry.dtype;
  }
  return std::nullopt;
}

template <class T>
requires std::is_arithmetic_v<T>
constexpr DType dtype_of() {
  if (std::is_same_v<T, bool>) return DType::kBool;
  const od_dtype family = std::is_floating_point_v<T> ? OD_FLOAT32
                          : std::is_signed_v<T>       ? OD_INT32
                                                      : OD_UINT32;
  return static_cast<DType>((family & ~0xff00U) | sizeof(T) * 8 << 8U);
}

}  // namespace opdock
