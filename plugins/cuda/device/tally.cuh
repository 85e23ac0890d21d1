// A reduction under way, and how threads combine theirs.
#pragma once

#include "cuda/device/elements.cuh"

namespace opdock::cuda {

template <class T>
struct Tally {
  T value;
  T lost;            // what rounding has dropped from a sum
  int64_t position;  // of an extreme; negative while there is none

  __device__ static Tally empty(ReduceOp op) { return {T(op == ReduceOp::kProd ? 1 : 0), 0, -1}; }

  // Symmetric, so two threads that swap their tallies get the same bits.
  __device__ __forceinline__ void merge(ReduceOp op, const Tally& other) {
    if (op == ReduceOp::kSum || op == ReduceOp::kMean) return add(other);
    if (op == ReduceOp::kProd) {
      using Wrapping = std::conditional_t<kIsReal<T>, T, uint64_t>;
      value = static_cast<T>(static_cast<Wrapping>(value) * static_cast<Wrapping>(other.value));
    } else if (position < 0 || (other.position >= 0 && loses_to(op, other))) {
      value = other.value;
      position = other.position;
    }
  }

  // Knuth's two-sum, so that the error does not grow with the length.
  __device__ __forceinline__ void add(const Tally& other) {
    if constexpr (kIsReal<T>) {
      const T sum = value + other.value;
      const T theirs = sum - value;
      lost = (lost + other.lost) + ((value - (sum - theirs)) + (other.value - theirs));
      value = sum;
    } else {
      value = static_cast<T>(static_cast<uint64_t>(value) + static_cast<uint64_t>(other.value));
    }
  }

  // The first NaN wins, or else the first extreme.
  __device__ __forceinline__ bool loses_to(ReduceOp op, const Tally& other) const {
    const bool is_nan = value != value;
    const bool other_is_nan = other.value != other.value;
    if (is_nan != other_is_nan) return other_is_nan;
    if (is_nan || value == other.value) return other.position < position;
    return (other.value > value) == (op == ReduceOp::kMax || op == ReduceOp::kArgMax);
  }

  // Once a sum is infinite, what it has lost is NaN.
  __device__ T total() const { return lost == lost ? value + lost : value; }
};

static_assert(sizeof(Tally<double>) <= kPartialBytes);

// Merges the tallies of the threads whose indices differ only in the bits from `low` up to, but
// without, `high`. Each gets the result. The order is fixed, and so are the result's bits. Every
// thread of the block must call it.
template <class T>
__device__ __noinline__ Tally<T> combined(ReduceOp op, Tally<T> own, int low, int high) {
  __shared__ Tally<T> posted[kThreads];
  constexpr unsigned kWholeWarp = 0xffffffffU;
  for (int bit = low; bit < high; bit *= 2) {
    if (bit < kWarp) {
      own.merge(op, {__shfl_xor_sync(kWholeWarp, own.value, bit),
                     __shfl_xor_sync(kWholeWarp, own.lost, bit),
                     __shfl_xor_sync(kWholeWarp, own.position, bit)});
      continue;
    }
    posted[threadIdx.x] = own;
    __syncthreads();
    own.merge(op, posted[threadIdx.x ^ bit]);
    __syncthreads();
  }
  return own;
}

}  // namespace opdock::cuda
