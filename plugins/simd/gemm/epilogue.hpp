// A result as rows, and the elementwise steps that follow on each.
#pragma once

#include "opdock/cpp/kernel.hpp"
#include "simd/loops/steps.hpp"
#include "simd/grid.hpp"

namespace opdock::simd::transformers {

using linear::in_pieces;
using linear::Interval;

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
  RowStarts(const DescView& operand, const Rows& rows);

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

// In its steps, value 0 is the row, and the call's inputs from `first_operand` on come next.
class Tail {
 public:
  static constexpr int kMostOperands = 8;
  static constexpr int kMostSteps = 12;

  // Throws if the steps or their operands do not fit the rows.
  Tail(std::string_view steps, const Signature& call, int first_operand, Rows rows);

  const Rows& rows() const { return rows_; }
  double serial_ns(const Signature& call) const;
  // Adds the layouts of its operands. False if one repeats along only a part of a row.
  bool add_layouts(const Signature& call, Offer& offer) const;

  // For a call that has those layouts.
  void prepare(const Signature& call);
  // Replaces a window of the result, which starts at `values` and whose rows are `pitch` apart.
  void apply(const Frame& frame, float* values, int64_t pitch, Interval rows,
             Interval columns) const;

 private:
  struct Operand {
    RowStarts starts;
    int64_t size;
    bool repeats;
  };

  // The first `sources` are the row and the operands.
  void run_steps(Source* sources, float* values, int64_t count) const;

  int first_operand_;
  Rows rows_;
  std::vector<Step> steps_;
  std::vector<RowFunction> functions_;
  std::vector<Operand> operands_;
};

}  // namespace opdock::simd::transformers
