// Turns an index space, and its operands' layouts, into nests of plain strided loops.
#pragma once

#include <array>
#include <vector>

#include "opdock/cpp/desc.hpp"

namespace opdock::simd {

// Operand 0 is the output.
inline constexpr int kMaxOperands = 4;

// Bytes, for each operand.
struct OperandOffsets : std::array<int64_t, kMaxOperands> {
  void add(const OperandOffsets& step, int64_t times = 1) {
    for (int i = 0; i < kMaxOperands; ++i) (*this)[i] += step[i] * times;
  }
  OperandOffsets times(int64_t factor) const {
    OperandOffsets product{};
    product.add(*this, factor);
    return product;
  }
};

struct Loop {
  int64_t count = 1;
  OperandOffsets strides{};
  bool operator==(const Loop&) const = default;
};

struct Nest {
  OperandOffsets base{};
  std::vector<Loop> loops;  // innermost first; each takes at least two steps

  // Past the last loop, one that takes a single step.
  Loop loop(size_t index) const { return index < loops.size() ? loops[index] : Loop{}; }
  int64_t elements() const;
};

// How an index space reaches into one tensor.
struct View {
  // Index i is index `begin + i * step` of the tensor's `axis`. Without an axis, it repeats.
  struct Axis {
    int axis = -1;
    int64_t begin = 0;
    int64_t step = 1;
  };

  static View whole(DescView desc) { return broadcast(desc, desc.shape()); }
  static View broadcast(DescView desc, Ints shape);
  // Only these axes of the index space.
  View select(Ints chosen) const;

  DescView desc;
  std::vector<Axis> axes;
};

// Nests that between them visit each index of `shape` once. Blocked axes take several where they
// are ragged, or where the operands' blocks do not line up. Loops are ordered by the strides of
// operand `lead`, and merged wherever all operands allow.
std::vector<Nest> cover(Ints shape, std::span<const View> views, int lead = 0);

// Nests that visit each padding lane of operand 0.
std::vector<Nest> cover_padding(DescView desc);

// The extent of `axis` with its padding.
inline int64_t padded_extent(DescView desc, int axis) {
  return desc.outer_extent(axis) * desc.block(axis);
}

}  // namespace opdock::simd
