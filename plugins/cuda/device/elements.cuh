// Reading and writing elements of any dtype as one of four wide types: float, double, int64_t and
// uint64_t. The dtype is a run-time value that is the same for all threads, so its branch is cheap.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <type_traits>

#include "cuda/device/grid.cuh"

namespace opdock::cuda {

template <class T>
inline constexpr bool kIsReal = std::is_floating_point_v<T>;

template <class T, int kCount>
struct Lanes {
  using Wide = T;
  static constexpr int kLanes = kCount;
};

// Calls visit(Lanes<T, N>) with the wide type of `array`, and its lanes().
template <class Visit>
void with_lanes(const Array& array, const Visit& visit) {
  if (array.dtype == OD_FLOAT32) return visit(Lanes<float, 4>());
  if (array.is_single()) return visit(Lanes<float, 8>());
  if (array.dtype == OD_FLOAT64) return visit(Lanes<double, 1>());
  const bool is_signed = (array.dtype & 0xffU) == (OD_INT8 & 0xffU);
  is_signed ? visit(Lanes<int64_t, 1>()) : visit(Lanes<uint64_t, 1>());
}

template <class E>
__device__ E& element(const Array& array, int64_t offset) {
  return reinterpret_cast<E*>(array.data)[offset];
}

// T is the dtype's wide type, or the dtype is bool.
template <class T>
__device__ __forceinline__ T read(const Array& array, int64_t offset) {
  if (array.dtype == OD_BOOL) return element<uint8_t>(array, offset) != 0;
  if constexpr (std::is_same_v<T, float>) {
    if (array.dtype == OD_FLOAT32) return element<float>(array, offset);
    if (array.dtype == OD_FLOAT16) return static_cast<float>(element<__half>(array, offset));
    return static_cast<float>(element<__nv_bfloat16>(array, offset));
  } else if constexpr (kIsReal<T>) {
    return element<double>(array, offset);
  } else {
    constexpr bool kSigned = std::is_signed_v<T>;
    switch (array.size()) {
      case 1:
        return element<std::conditional_t<kSigned, int8_t, uint8_t>>(array, offset);
      case 2:
        return element<std::conditional_t<kSigned, int16_t, uint16_t>>(array, offset);
      case 4:
        return element<std::conditional_t<kSigned, int32_t, uint32_t>>(array, offset);
      default:
        return element<T>(array, offset);
    }
  }
}

// The bits of an integer of `dtype`: floats saturate, and NaN gives 0.
template <class T>
__device__ uint64_t integer_bits(T value, const Array& array) {
  if constexpr (kIsReal<T>) {
    const bool is_signed = (array.dtype & 0xffU) == (OD_INT8 & 0xffU);
    const uint64_t highest = ~uint64_t{0} >> (64 - 8 * array.size() + (is_signed ? 1 : 0));
    const T limit = static_cast<T>(highest / 2 + 1) * 2;
    if (value >= limit) return highest;
    if (value >= 0) return static_cast<uint64_t>(value);
    if (!is_signed || value != value) return 0;
    return value <= -limit ? ~highest : static_cast<int64_t>(value);
  } else {
    return value;
  }
}

template <class T>
__device__ __noinline__ void write_converted(Array array, int64_t offset, T value) {
  if (array.dtype == OD_FLOAT32) {
    element<float>(array, offset) = static_cast<float>(value);
  } else if (array.dtype == OD_FLOAT64) {
    element<double>(array, offset) = static_cast<double>(value);
  } else if (array.dtype == OD_FLOAT16) {
    element<__half>(array, offset) = __half(static_cast<float>(value));
  } else if (array.dtype == OD_BFLOAT16) {
    element<__nv_bfloat16>(array, offset) = __nv_bfloat16(static_cast<float>(value));
  } else if (array.dtype == OD_BOOL) {
    element<uint8_t>(array, offset) = value != 0;
  } else {
    const uint64_t bits = integer_bits(value, array);
    if (array.size() == 1) element<uint8_t>(array, offset) = static_cast<uint8_t>(bits);
    if (array.size() == 2) element<uint16_t>(array, offset) = static_cast<uint16_t>(bits);
    if (array.size() == 4) element<uint32_t>(array, offset) = static_cast<uint32_t>(bits);
    if (array.size() == 8) element<uint64_t>(array, offset) = bits;
  }
}

// Converts as `cast` does.
template <class T>
__device__ __forceinline__ void write(const Array& array, int64_t offset, T value) {
  if (array.dtype != OD_FLOAT32) return write_converted(array, offset, value);
  element<float>(array, offset) = static_cast<float>(value);
}

template <class E, int kLanes>
struct alignas(sizeof(E) * kLanes < kVectorBytes ? sizeof(E) * kLanes : kVectorBytes) Vector {
  E lanes[kLanes];
};

// A bool whose byte may be any.
struct Truth {
  Truth() = default;
  __device__ explicit Truth(float value) : byte(value != 0) {}
  __device__ explicit operator float() const { return byte != 0; }
  uint8_t byte;
};

// Moves a whole spot between registers and memory at once, if it is aligned.
template <bool kStores, class E, int kLanes>
__device__ __forceinline__ bool move_vector(E* address, float (&values)[kLanes]) {
  using Whole = Vector<E, kLanes>;
  if (!is_aligned(address, alignof(Whole))) return false;
  Whole whole;
  if constexpr (kStores) {
    for (int i = 0; i < kLanes; ++i) whole.lanes[i] = static_cast<E>(values[i]);
    *reinterpret_cast<Whole*>(address) = whole;
  } else {
    whole = *reinterpret_cast<const Whole*>(address);
    for (int i = 0; i < kLanes; ++i) values[i] = static_cast<float>(whole.lanes[i]);
  }
  return true;
}

// The elements of one operand that a spot covers.
struct Run {
  const Array& array;
  const Stride& stride;
  int64_t row;
  int64_t first;
  int count;

  template <bool kStores, class T, int kLanes>
  __device__ __forceinline__ bool move_whole(T (&values)[kLanes]) const {
    if constexpr (kLanes > 1) {
      if (count < kLanes || !stride.is_even(1)) return false;
      switch (array.dtype) {
        case OD_FLOAT32:
          return move_vector<kStores>(&element<float>(array, row + first), values);
        case OD_FLOAT16:
          return move_vector<kStores>(&element<__half>(array, row + first), values);
        case OD_BFLOAT16:
          return move_vector<kStores>(&element<__nv_bfloat16>(array, row + first), values);
        case OD_BOOL:
          return move_vector<kStores>(&element<Truth>(array, row + first), values);
      }
    }
    return false;
  }

  // Lanes past the count repeat the first.
  template <class T, int kLanes>
  __device__ __forceinline__ void load(T (&values)[kLanes]) const {
    if (move_whole<false>(values)) return;
    values[0] = read<T>(array, row + stride.at(first));
    const int distinct = stride.is_even(0) ? 1 : count;
    for (int i = 1; i < kLanes; ++i) values[i] = values[0];
      // This loop stays rolled, and the one inside it keeps `values` in registers.
#pragma unroll 1
    for (int lane = 1; lane < distinct; ++lane) {
      const T value = read<T>(array, row + stride.at(first + lane));
      for (int i = 1; i < kLanes; ++i) values[i] = i == lane ? value : values[i];
    }
  }

  template <class T, int kLanes>
  __device__ __forceinline__ void store(T (&values)[kLanes]) const {
    if (move_whole<true>(values)) return;
#pragma unroll 1
    for (int lane = 0; lane < count; ++lane) {
      T value = values[0];
      for (int i = 1; i < kLanes; ++i) value = i == lane ? values[i] : value;
      write(array, row + stride.at(first + lane), value);
    }
  }
};

}  // namespace opdock::cuda
