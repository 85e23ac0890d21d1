// Turning descriptors into a Walk with as few and as simple loops as they allow.
#pragma once

#include "cuda/device/walk.hpp"
#include "opdock/cpp/desc.hpp"

namespace opdock::cuda {

// Thrown while a kernel is planned, this declines the call.
template <class... Parts>
[[noreturn]] void decline(const Parts&... reason) {
  fail(OD_UNSUPPORTED, reason...);
}

// Counts through the indices first, first + step, ... of an axis. Only a Nest takes an even stride
// with another `first` or `step`.
Stride stride_of(const DescView& desc, int axis, int64_t first = 0, int64_t step = 1);
// Along axis `axis` of a result of rank `rank`, to which `desc` is broadcast.
Stride broadcast_stride(const DescView& desc, int axis, int rank);

class Nest {
 public:
  static constexpr int kMostOperands = 8;
  using Strides = std::array<Stride, kMostOperands>;

  void add(int64_t extent, Strides strides);

  // The loops in the order of operand 0's memory. Call it once, and before base().
  template <int kOperands>
  Walk<kOperands> walk() {
    simplify();
    Walk<kOperands> made;
    made.loops = std::max<int64_t>(std::ssize(loops_), 1);
    for (size_t i = 0; i < loops_.size(); ++i) {
      made.extent[i] = loops_[i].extent;
      if (i > 0) made.rows *= loops_[i].extent;
      std::copy_n(loops_[i].strides.begin(), kOperands, made.stride[i]);
    }
    return made;
  }

  // The elements that the walk's offsets leave out.
  int64_t base(int operand) const { return bases_[operand]; }

 private:
  struct Loop {
    int64_t extent;
    Strides strides;
  };

  bool split_off_tile(size_t index);
  void simplify();

  std::vector<Loop> loops_;
  std::array<int64_t, kMostOperands> bases_{};
};

// How far apart neighbours are in memory. An axis that repeats or has no neighbours comes last.
int64_t pace_of(const Stride& stride);

}  // namespace opdock::cuda
