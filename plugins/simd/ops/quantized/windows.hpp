// The part of an input that some rows of a result need, copied once with its padding. Every window
// then lies at the same offsets from its start. A matrix product has windows of one pixel.
#pragma once

#include "simd/ops/quantized/word_panels.hpp"

namespace opdock::simd {

class StagedWindows {
 public:
  // What the caller does with the pixels, which come in the order of their places.
  struct Stager {
    virtual void copy(const Pixels& pixels) const = 0;
    virtual void pad(std::byte* to, int64_t bytes) const = 0;

   protected:
    ~Stager() = default;
  };

  // The input has its channels last, or even rows.
  StagedWindows(const Signature& call, const WordPanels& panels);
  // False if offsets in the padded input might overflow.
  static bool can_index(const Signature& call);

  // A run is the taps of a window that lie side by side.
  int64_t run_count() const { return runs_.size(); }
  int64_t run_taps() const { return run_taps_; }
  // The most that so many rows take.
  int64_t bytes_for(int64_t rows) const;

  // Writes where each row and each run starts, in bytes.
  void stage(const std::byte* x, Interval rows, const Stager& stager, std::byte* staged,
             int64_t* row_starts, int64_t* run_starts) const;

 private:
  // Samples, depth, height and width. An axis of one tap leaves out what its stride skips.
  struct Axis {
    int64_t padded() const { return (results - 1) * stride + (taps - 1) * dilation + 1; }

    int64_t extent = 1, results = 1, taps = 1, stride = 1, dilation = 1, padding = 0, skip = 1;
    int64_t pitch = 0;  // in the input, in bytes
    int64_t step = 1;   // in the padded one, in pixels
  };
  using Axes = std::array<Axis, 4>;

  static Axes axes_of(const Signature& call);
  void stage_pixels(const std::byte* x, Interval pixels, const Stager& stager, std::byte* to) const;

  Axes axes_;
  int64_t channels_;
  int64_t source_bytes_;  // of a pixel's channels
  int64_t term_bytes_;
  int64_t pixel_bytes_;
  int64_t run_taps_ = 1;
  Grid rows_;
  Grid runs_;
};

}  // namespace opdock::simd
