// Copies the terms of a convolution's sum side by side, from bytes whose channels are last.
#pragma once

#include <cstring>

#include "simd/ops/quantized/product.hpp"

namespace opdock::simd {

class ByteWindows {
 public:
  explicit ByteWindows(const Signature& call) : channels_(call.input(Head::kInput).extent(1)) {
    const int spatial = call.output().rank() - 2;
    for (int i = 0; i < spatial; ++i) {
      axes_[3 - spatial + i] = {.extent = call.input(Head::kInput).extent(i + 2),
                                .results = call.output().extent(i + 2),
                                .taps = call.input(Head::kWeight).extent(i + 2),
                                .stride = call.ints("stride")[i],
                                .dilation = call.ints("dilation")[i],
                                .padding = call.ints("padding")[i]};
    }
  }

  // `row` counts through the positions of all samples. Taps in the padding give `zero`.
  void gather(const uint8_t* x, int64_t row, uint8_t zero, uint8_t* terms) const {
    std::array<int64_t, 3> starts{};
    for (int i = 2; i >= 0; --i) {
      const Axis& axis = axes_[i];
      starts[i] =
          axis.results == 1 ? -axis.padding : row % axis.results * axis.stride - axis.padding;
      if (axis.results > 1) row /= axis.results;
    }
    const auto& [depth, height, width] = axes_;
    for (int64_t i = 0; i < depth.taps; ++i) {
      const int64_t plane = starts[0] + i * depth.dilation;
      for (int64_t j = 0; j < height.taps; ++j, terms += width.taps * channels_) {
        const int64_t line = starts[1] + j * height.dilation;
        if (!depth.holds(plane) || !height.holds(line)) {
          std::memset(terms, zero, width.taps * channels_);
          continue;
        }
        const int64_t first = ((row * depth.extent + plane) * height.extent + line) * width.extent;
        gather_line(x + first * channels_, starts[2], zero, terms);
      }
    }
  }

 private:
  struct Axis {
    bool holds(int64_t index) const { return index >= 0 && index < extent; }

    int64_t extent = 1, results = 1, taps = 1, stride = 1, dilation = 1, padding = 0;
  };

  void gather_line(const uint8_t* line, int64_t start, uint8_t zero, uint8_t* terms) const {
    const Axis& axis = axes_[2];
    if (axis.dilation == 1 && start >= 0 && start + axis.taps <= axis.extent) {
      std::memcpy(terms, line + start * channels_, axis.taps * channels_);
      return;
    }
    for (int64_t tap = 0; tap < axis.taps; ++tap, start += axis.dilation, terms += channels_) {
      axis.holds(start) ? std::memcpy(terms, line + start * channels_, channels_)
                        : std::memset(terms, zero, channels_);
    }
  }

  int64_t channels_;
  std::array<Axis, 3> axes_{};
};

}  // namespace opdock::simd
