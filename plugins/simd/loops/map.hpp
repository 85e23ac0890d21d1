// Runs a row program over broadcast operands in any layouts.
#pragma once

#include "simd/loops/copy.hpp"
#include "simd/loops/program.hpp"

namespace opdock::simd {

class Map {
 public:
  // `compute_ns` is one thread's time for the program's arithmetic.
  Map(const Signature& call, RowProgram program, double compute_ns);

  int64_t scratch_bytes() const { return threads_ * thread_scratch_; }

  void run(const Frame& frame) const {
    if (single_row_ == 0) return run_rectangles(frame);
    std::array<Source, kMaxOperands - 1> inputs;
    for (int i = 0; i < frame.input_count(); ++i) inputs[i] = {frame.input(i), Source::kWhole};
    function_(frame.output(), inputs.data(), single_row_);
  }

 private:
  // How an operand's rectangle becomes contiguous rows.
  struct Access {
    enum Kind {
      kDirect,     // it is already
      kStaged,     // through a buffer
      kStreamed,   // a result that goes through a buffer so as to bypass the cache
      kRepeating,  // through a buffer that holds kMaxLanes elements for each row
    };
    Kind kind = kDirect;
    int64_t pitch = 0;  // between the rows that the program sees, or that are streamed
    RectangleCopy copy{};
  };

  struct Sweep {
    Walk walk;
    bool joined;  // the rows are short, so the program takes a whole rectangle as one
    std::array<Access, kMaxOperands> operands{};
  };

  Sweep plan(const Nest& nest, int64_t rectangle_elements) const;
  Access plan_access(const Sweep& sweep, int operand) const;
  void run_rectangles(const Frame& frame) const;
  void stream_out(const Sweep& sweep, std::byte* target, const std::byte* results, int64_t count,
                  const Source* inputs) const;
  void run_sweep(const Frame& frame, const Sweep& sweep, Share share, std::byte* scratch) const;

  RowProgram program_;
  RowFunction function_;
  Shape sizes_;  // of each operand's elements
  std::vector<Sweep> sweeps_;
  Copy padding_;
  int64_t single_row_ = 0;  // its length, if the call is one row for one function on one thread
  int64_t footprint_ = 0;
  int64_t thread_scratch_ = 0;
  int threads_ = 1;
  bool streaming_;
};

}  // namespace opdock::simd
