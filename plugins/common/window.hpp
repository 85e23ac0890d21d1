// The geometry of the windows that convolution and pooling slide.
#pragma once

#include "opdock/cpp/signature.hpp"

namespace opdock::common {

struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  // How many input indices one window spans.
  int64_t reach() const { return (taps - 1) * dilation + 1; }
  // The input index of the first tap of window `index`. It is negative in the padding.
  int64_t start(int64_t index) const { return index * stride - before; }
  // How many taps of window `index` lie before input index `bound`.
  int64_t taps_before(int64_t index, int64_t bound) const {
    return std::clamp<int64_t>(ceil_div(bound - start(index), dilation), 0, taps);
  }
  // How far `ceil_mode` makes the last window pass the padding.
  int64_t overhang() const {
    return std::max<int64_t>(start(output - 1) + reach() - input - after, 0);
  }
};

// One entry for each spatial axis of `x`, in a call that has the attributes of conv.
inline std::vector<WindowAxis> window_of(const Signature& call, const DescView& x, Ints taps) {
  const Ints stride = call.ints("stride");
  const Ints dilation = call.ints("dilation");
  const Ints padding = call.ints("padding");
  const int rank = static_cast<int>(taps.size());
  std::vector<WindowAxis> window(rank);
  for (int i = 0; i < rank; ++i) {
    window[i] = {.input = x.extent(i + 2),
                 .output = call.output().extent(i + 2),
                 .taps = taps[i],
                 .stride = stride[i],
                 .dilation = dilation[i],
                 .before = padding[i],
                 .after = padding[rank + i]};
  }
  return window;
}

// Of a call of conv, max_pool or avg_pool.
inline std::vector<WindowAxis> window_of(const Signature& call) {
  return window_of(call, call.input(0),
                   call.op() == "conv" ? call.input(1).shape().subspan(2) : call.ints("window"));
}

}  // namespace opdock::common
