// A tensor as the rows of a matrix.
#pragma once

#include "opdock/cpp/signature.hpp"

namespace opdock::simd {

// One row spans the axes from `first_axis` on. Operands broadcast to `shape`.
struct Rows {
  Rows(Ints whole, int first) : shape(whole.begin(), whole.end()), first_axis(first) {}
  explicit Rows(Ints whole) : Rows(whole, static_cast<int>(whole.size()) - 1) {}

  int64_t count() const { return element_count(Ints(shape).first(first_axis)); }
  int64_t length() const { return element_count(Ints(shape).subspan(first_axis)); }

  bool takes(Ints operand) const;
  // Whether the operand's elements along a row are this far apart.
  bool has_step(const DescView& operand, int64_t step) const;
  // As it is if its rows are contiguous, and otherwise plain.
  Desc contiguous(const DescView& operand) const;

  Shape shape;
  int first_axis;
};

// Where each row of an operand starts, in elements.
class RowStarts {
 public:
  RowStarts() = default;
  RowStarts(const DescView& operand, const Rows& rows);

  bool are_all_zero() const { return is_even() && outer_.stride == 0; }
  bool is_even() const { return inner_.empty(); }
  int64_t operator()(int64_t row) const {
    int64_t offset = 0;
    for (const Axis& axis : inner_) {
      offset += row % axis.extent * axis.stride;
      row /= axis.extent;
    }
    return offset + row * outer_.stride;
  }

 private:
  struct Axis {
    int64_t extent;
    int64_t stride;
  };

  std::vector<Axis> inner_;  // the innermost first
  Axis outer_{1, 0};
};

}  // namespace opdock::simd
