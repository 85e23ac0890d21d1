// The numbers that onnx.proto gives to the fields and types that we use.
#pragma once

#include <utility>

#include "opdock/cpp/dtype.hpp"

namespace opdock::onnx {

// clang-format off
struct ModelField { enum : uint32_t { kIrVersion = 1, kGraph = 7, kOpset = 8, kFunction = 25 }; };
struct OpsetField { enum : uint32_t { kDomain = 1, kVersion = 2 }; };
struct GraphField {
  enum : uint32_t { kNode = 1, kInitializer = 5, kInput = 11, kOutput = 12, kValueInfo = 13,
                    kSparseInitializer = 15 };
};
struct NodeField {
  enum : uint32_t { kInput = 1, kOutput = 2, kName = 3, kType = 4, kAttribute = 5, kDomain = 7,
                    kOverload = 8 };
};
struct FunctionField {
  enum : uint32_t { kName = 1, kInput = 4, kOutput = 5, kAttribute = 6, kNode = 7, kOpset = 9,
                    kDomain = 10, kDefault = 11, kOverload = 13 };
};
struct AttributeField {
  enum : uint32_t { kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6,
                    kFloats = 7, kInts = 8, kStrings = 9, kGraphs = 11, kType = 20,
                    kReference = 21 };
};
struct TensorField {
  enum : uint32_t { kDims = 1, kType = 2, kSegment = 3, kFloats = 4, kInt32s = 5, kInt64s = 7,
                    kName = 8, kRaw = 9, kDoubles = 10, kUInt64s = 11, kExternal = 13,
                    kLocation = 14 };
};
struct EntryField { enum : uint32_t { kKey = 1, kValue = 2 }; };
struct ValueInfoField { enum : uint32_t { kName = 1, kType = 2 }; };
struct TypeField { enum : uint32_t { kTensor = 1, kDenotation = 6 }; };
struct TensorTypeField { enum : uint32_t { kElement = 1, kShape = 2 }; };
struct ShapeField { enum : uint32_t { kDimension = 1 }; };
struct DimensionField { enum : uint32_t { kValue = 1, kName = 2 }; };

enum class AttributeType : int64_t {
  kUndefined = 0, kFloat = 1, kInt = 2, kString = 3, kTensor = 4, kGraph = 5, kFloats = 6, kInts = 7,
  kStrings = 8
};

inline constexpr std::array<std::pair<int64_t, DType>, 13> kElementTypes{{
    {1, DType::kFloat32},  {2, DType::kUInt8},    {3, DType::kInt8},    {4, DType::kUInt16},
    {5, DType::kInt16},    {6, DType::kInt32},    {7, DType::kInt64},   {9, DType::kBool},
    {10, DType::kFloat16}, {11, DType::kFloat64}, {12, DType::kUInt32}, {13, DType::kUInt64},
    {16, DType::kBFloat16},
}};
// clang-format on

inline constexpr int64_t kUInt4 = 21;
inline constexpr int64_t kInt4 = 22;

inline DType dtype_for(int64_t element_type) {
  for (const auto& [code, dtype] : kElementTypes) {
    if (code == element_type) return dtype;
  }
  const auto is = [&](int64_t first, int64_t last) {
    return element_type >= first && element_type <= last;
  };
  fail(OD_UNSUPPORTED,
       is(8, 8)                   ? "strings are"
       : is(14, 15)               ? "complex numbers are"
       : is(17, 20) || is(24, 24) ? "floats of 8 bits are"
       : is(kUInt4, kInt4)        ? "integers of 4 bits, other than quantized ones, are"
       : is(23, 23)               ? "floats of 4 bits are"
       : is(25, 26)               ? "integers of 2 bits are"
                                  : text("element type ", element_type, " is"),
       " not supported; bool, integers of 8 to 64 bits and floats of 16 to 64 bits are");
}

// Integers of 4 bits are held in bytes, one in each.
inline bool is_4_bit(int64_t element_type) {
  return element_type == kUInt4 || element_type == kInt4;
}
inline DType holder_for(int64_t element_type) {
  if (!is_4_bit(element_type)) return dtype_for(element_type);
  return element_type == kInt4 ? DType::kInt8 : DType::kUInt8;
}

}  // namespace opdock::onnx
