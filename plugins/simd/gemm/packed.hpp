// Runs a float32 product whose weights are packed in panels. It reads its rows where they lie, and
// stores whole vectors of filters straight from the registers.
//
// The rows are cut into blocks, and a unit of work is one block times one panel. Cores seldom run
// at one speed, so threads work in pairs, from the two ends of a range of units until they meet.
// Which of them computes an element changes no bit of it.
#pragma once

#include <atomic>

#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/panels.hpp"
#include "simd/gemm/product.hpp"

namespace opdock::simd {

// What happens to each channel of x before the product: x * scale + shift, then perhaps a relu.
// These are inputs of the call; without a scale there is no prologue.
struct Prologue {
  int scale = -1;
  int shift = -1;
  bool rectifies = false;

  bool exists() const { return scale >= 0; }
};

// The product has no batch. Its result has vectors of filters, and with a prologue its input has
// vectors of channels. With several groups, both have their channels last, and there is no
// prologue.
struct Blocking {
  static constexpr int64_t kMostRows = 256;

  Blocking(const Product& product, const Prologue& prologue, const od_machine& machine,
           double epilogue_ns);

  int64_t blocks = 1;
  int threads = 1;
  int64_t staged_pitch = 0;  // between rows in scratch
  double cost_ns = 0;
};

class PackedGemm {
 public:
  // The input and the weights are the call's inputs `x` and the next.
  PackedGemm(const Signature& call, int x, const Product& product, const Prologue& prologue,
             Epilogue epilogue);

  int64_t scratch_bytes() const { return blocking_.threads * staged_floats() * kFloatBytes; }
  int64_t prepared_bytes() const;
  void run(const Frame& frame) const;

 private:
  struct Panel {
    Interval columns;
    int64_t x;  // the offset of its group's first channel
    int64_t weights;
  };
  class Task;

  int64_t staged_floats() const {
    return ceil_div(first_rows_.back(), blocking_.blocks) * blocking_.staged_pitch;
  }

  const GemmTarget& target_ = gemm_target();
  int x_;
  Prologue prologue_;
  Epilogue epilogue_;
  Blocking blocking_;
  std::vector<Region> regions_;      // the largest first; their rows are numbered in this order
  std::vector<int64_t> first_rows_;  // of each, and then their number
  std::array<Offsets, 3> tap_step_;
  Runs runs_;
  int64_t channels_;
  std::vector<Panel> panels_;

  bool pads_;
  std::vector<int64_t> x_vectors_;  // only with a prologue
  std::vector<int64_t> y_vectors_;  // only if it is blocked
};

}  // namespace opdock::simd
