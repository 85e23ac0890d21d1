// The elementwise work after a product, a convolution or a norm. A leading scale, bias, residual
// and clamp are done in registers; one row program does the rest, on the result while it is in the
// cache.
#pragma once

#include <cmath>

#include "opdock/cpp/kernel.hpp"
#include "simd/gemm/rows.hpp"
#include "simd/loops/program.hpp"
#include "simd/loops/steps.hpp"
#include "simd/micro/gemm.hpp"

namespace opdock::simd {

// Whether the operand has one value for each index along axis 1 of `shape`.
bool is_per_channel(const DescView& operand, Ints shape);

class Epilogue {
 public:
  static constexpr size_t kMostOperands = 8;
  static constexpr size_t kMostSteps = 12;

  // Which inputs of the call it reads. In the steps, value 0 is the result with its bias and
  // residual, and the inputs from `first_operand` on come next.
  struct Inputs {
    int first_operand;
    int bias = -1;
    int residual = -1;
    int end = -1;  // of the operands, unless they are the last inputs
  };
  enum class Registers { kNone, kWithoutResidual, kAll, kAllAndColumnScales };

  // A part of the result: rows[r] + the offset of each column, for r in `range`.
  struct Window {
    float* y;
    Spacing rows;
    Interval range;
    Interval columns;
    int64_t first_row = 0;  // the number of rows[0] in the whole result
  };

  // For a result of rows, with operands that broadcast in any way. Throws if the steps or their
  // operands do not fit.
  Epilogue(const Signature& call, Ints steps, Inputs inputs, Rows rows);
  // For a result whose columns are its channels, in any layout.
  Epilogue(const Signature& call, Ints steps, Inputs inputs, Ints shape);
  // The second takes one value, one for each channel, or one for each element.
  static bool takes_by_channel(const DescView& operand, Ints shape);
  // Whether it is one of the first two.
  static bool is_small(const DescView& operand, Ints shape);

  const Rows& rows() const { return rows_; }
  double serial_ns(const Signature& call) const;
  // Sets the layouts of its inputs, in an offer that has its output. False if an operand repeats
  // along only a part of a row.
  bool set_layouts(const Signature& call, Offer& offer) const;

  // For a call that has those layouts. With kNone it has no residual, and the bias is the caller's.
  void prepare(const Signature& call, Registers registers) {
    prepare(call, registers, call.output());
  }
  void prepare(const Signature& call, Registers registers, const DescView& result);

  template <class T>
  Finish<T> finish(const Frame& frame) const {
    const auto address = [&](int input) { return input < 0 ? nullptr : frame.input<T>(input); };
    const auto value = [&](int input, T otherwise) {
      return input < 0 ? otherwise : *frame.input<T>(input);
    };
    constexpr T kInfinity = std::numeric_limits<T>::infinity();
    Finish<T> finish{.scale = value(scale_, 1),
                     .bias = {address(bias_.input), bias_.is_shared},
                     .addend = address(addend_),
                     .activation = activation_,
                     .low = value(low_, rectifies_ ? 0 : -kInfinity),
                     .high = value(high_, kInfinity),
                     .gate_scale = value(gate_scale_, 1),
                     .gate_shift = value(gate_shift_, 0),
                     .slope = {address(slope_.input), slope_.is_shared}};
    // The clamp would ignore a bound that is NaN.
    if (std::isunordered(finish.low, finish.high)) finish.scale = finish.low + finish.high;
    return finish;
  }

  // The input with a factor for each column, which the caller applies first; or a negative number.
  int column_scales() const { return column_scales_; }
  bool has_program() const { return program_.step_count() > 0; }
  // Whether long runs of columns suit the program better than blocks of them.
  bool wants_long_rows() const { return block_ > kMaxLanes; }
  void apply(const Frame& frame, const Window& window) const {
    if (has_program()) run_program(frame, window);
  }

 private:
  struct Operand {
    enum class Kind { kRepeating, kAlongColumns, kLikeResult };

    bool is_per_column() const { return kind != Kind::kLikeResult && starts.are_all_zero(); }
    bool is_shared() const { return is_per_column() && kind == Kind::kRepeating; }

    int input;
    Kind kind;
    RowStarts starts;
    int64_t size;
  };
  struct ColumnInput {
    int input = -1;
    bool is_shared = false;
  };
  class Pass;

  Epilogue(const Signature& call, Ints steps, Inputs inputs, Rows rows, bool is_by_channel);
  Operand operand_of(const Signature& call, int input, Registers registers) const;
  // Moves the leading steps that registers can do there, and gives their number.
  size_t absorb(std::span<const Operand> operands, Registers registers);

  // Whether the five steps from `first` on are a hard swish of `value`. If so, it takes them.
  bool absorb_gate(std::span<const Operand> operands, size_t first, int value);
  void run_program(const Frame& frame, const Window& window) const;

  Inputs inputs_;
  Rows rows_;
  bool is_by_channel_;
  std::vector<DType> dtypes_;  // of the result, then the operands
  std::vector<Step> steps_;

  int column_scales_ = -1;
  int scale_ = -1;
  ColumnInput bias_;
  int addend_;

  Activation activation_ = Activation::kNone;
  int gate_scale_ = -1;
  int gate_shift_ = -1;
  bool rectifies_ = false;
  int low_ = -1;
  int high_ = -1;
  ColumnInput slope_;

  RowProgram program_{std::vector<DType>()};
  std::vector<Operand> operands_;  // of the program
  int64_t columns_ = 0;
  int64_t block_ = 0;  // so many columns lie side by side
  std::vector<int64_t> block_starts_;
  bool joins_rows_ = false;  // whether whole blocks of adjacent rows can be one strip
};

}  // namespace opdock::simd
