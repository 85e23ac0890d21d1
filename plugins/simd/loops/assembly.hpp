// Builds one output from copies of several inputs.
#pragma once

#include "simd/loops/copy.hpp"

namespace opdock::simd {

class Assembly {
 public:
  explicit Assembly(const Signature& call)
      : streaming_(should_stream(call.machine(), call.output())) {}

  // Copies the indices in `shape` from `input`. Parts must not overlap in the output. One of them
  // zeroes its padding: best the one that shares blocks with it.
  void add(int input, Ints shape, const View& to, const View& from, bool zeroes_padding = false);
  // Copies as the last part did, but from `input` and to `shift` elements further on.
  void repeat_last(int input, int64_t shift);
  // Call it last. `run_bytes` is how much each part writes in one stretch of the output.
  void finish(const Signature& call, int64_t run_bytes);

  void run(const Frame& frame) const;

 private:
  struct Part {
    int input;
    size_t copy;
    int64_t offset;
    int64_t work_end = 0;  // the footprint of the parts up to here
  };

  void run_part(const Frame& frame, const Part& part, Share share) const {
    copies_[part.copy].run(frame.output() + part.offset, frame.input(part.input), share);
  }
  void run_in_turn(const Frame& frame, Share share) const;

  std::vector<Copy> copies_;
  std::vector<Part> parts_;
  int64_t size_ = 0;
  int64_t footprint_ = 0;
  int threads_ = 1;
  bool streaming_;
  bool interleaved_ = false;
};

}  // namespace opdock::simd
