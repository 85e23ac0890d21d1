// The format of a tensor that grows along one axis.
#pragma once

#include "core/memory/tensor.hpp"

namespace opdock::core {

// What stands for the frames beyond a signal's ends.
enum class Border { kConstant, kEdge, kReflect };

struct Signal {
  Signal(const DescView& like, int time_axis)
      : dtype(like.dtype()), shape(like.shape().begin(), like.shape().end()), axis(time_axis) {
    shape[axis] = 1;
  }
  bool operator==(const Signal&) const = default;

  int64_t frame_bytes() const { return element_count(shape) * size_of(dtype); }
  Shape shape_with(int64_t frames) const {
    Shape longer = shape;
    longer[axis] = frames;
    return longer;
  }
  // A stream keeps each frame in one piece, so that a window is a range of memory.
  Layout by_frames() const;
  DescriptorRef window(int64_t frames, const Device& device) const {
    return Descriptor::make(Desc::dense(dtype, shape_with(frames), by_frames()), &device);
  }

  // Between `count` frames kept like that, and those from `first` on of a plain tensor of `total`.
  void from_plain(std::byte* frames, int64_t count, const std::byte* plain, int64_t first,
                  int64_t total) const;
  void to_plain(const std::byte* frames, int64_t count, std::byte* plain, int64_t first,
                int64_t total) const;
  void clear_plain(int64_t count, std::byte* plain, int64_t first, int64_t total) const;

  DType dtype;
  Shape shape;  // of one frame
  int axis;
};

}  // namespace opdock::core
