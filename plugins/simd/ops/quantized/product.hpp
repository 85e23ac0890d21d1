// What the drivers of quantized products and convolutions share.
//
// simd.quantized_matmul and simd.quantized_conv take the `head` operands of the standard operator,
// then those of their `steps`, and then, unless they give float32, what `quantize` takes after x.
#pragma once

#include <atomic>

#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/tiles.hpp"
#include "simd/micro/words.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {

// The places of the standard operators' operands.
struct Head {
  enum { kInput, kWeight, kScale, kZero, kInputScale, kInputZero };
};

inline constexpr std::array kQuantizedProducts{"quantized_matmul", "simd.quantized_matmul"};
inline constexpr std::array kQuantizedConvolutions{"quantized_conv", "simd.quantized_conv"};

inline constexpr size_t kMostByteSteps = 6;

inline bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }
inline bool is_fused(const Signature& call) { return call.op().starts_with("simd."); }
inline bool convolves(const Signature& call) { return call.op().ends_with("conv"); }
inline int head_count(const Signature& call) {
  return is_fused(call) ? static_cast<int>(call.integer("head")) : call.input_count();
}

// The rows of a product's input: as they are if they are contiguous and evenly spaced.
Desc in_even_rows(const DescView& x);
int64_t row_pitch(const DescView& x);

// The way of the sums into the result, whose rows are dense: a convolution has its channels last.
class Ending {
 public:
  // Throws if the operands after the head do not fit a result of that shape.
  Ending(const Signature& call, Ints shape);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  double serial_ns(const Signature& call) const;
  // Completes an offer that has the layouts of the head, and makes it.
  void offer(Query& query, Offer offer) const;

  void prepare(const Signature& call, Epilogue::Registers registers);
  // The steps that registers do, for the part of the result that starts at this row and column.
  Finish<float> in_registers(const Frame& frame, int64_t row, int64_t column) const;
  // Null unless there is such a step, which comes before those.
  const float* column_scales(const Frame& frame) const {
    return epilogue_.column_scales() < 0 ? nullptr : frame.input<float>(epilogue_.column_scales());
  }
  bool has_program() const { return epilogue_.has_program(); }
  // Sends a panel to the result, or to `sums` if there is a program for `finish` to run.
  void aim(const Frame& frame, Interval rows, int64_t column, float* scratch, WordEnd& end) const;

  int64_t scratch_floats(int64_t rows) const { return quantize_ != nullptr ? rows * columns_ : 0; }
  // Where the sums of the first of `rows` go.
  float* sums(const Frame& frame, Interval rows, float* scratch) const {
    return quantize_ != nullptr ? scratch : frame.output<float>() + rows.begin * columns_;
  }
  void finish(const Frame& frame, float* sums, Interval rows, Interval columns) const;

 private:
  int64_t columns_;
  int64_t rows_;
  int y_scale_;  // the input; negative unless the result is quantized
  Epilogue epilogue_;
  RowFunction quantize_ = nullptr;
};

// Units of work, each some rows by some panels, which threads take as they become free.
class Units {
 public:
  // The first two are of the whole product. `most_rows` stay in a core's cache.
  Units(int64_t rows, int64_t panels, int64_t most_rows, int threads);

  int threads() const { return threads_; }
  int64_t most_rows() const { return ceil_div(rows_, blocks_); }

  // Calls work(thread, rows, panels, whether the thread's last unit had other rows).
  template <class Work>
  void run(const Frame& frame, const Work& work) const {
    std::atomic<int64_t> taken = threads_;
    frame.parallel_for(threads_, [&](int thread) {
      for (int64_t unit = thread, block = -1; unit < blocks_ * parts_; unit = taken++) {
        const bool is_new = std::exchange(block, unit / parts_) != unit / parts_;
        work(thread, Interval{0, rows_}.share(block, blocks_),
             Interval{0, panels_}.share(unit % parts_, parts_), is_new);
      }
    });
  }

 private:
  int64_t rows_;
  int64_t panels_;
  int64_t blocks_;
  int64_t parts_;
  int threads_;
};

void add_narrow_kernels(Registrar& registrar);
void add_word_kernels(Registrar& registrar);
void add_word_packing(Registrar& registrar);
void add_conversion_kernels(Registrar& registrar);
void add_byte_steps(Registrar& registrar);

}  // namespace opdock::simd
