// What the linear operators should give, computed in float64 by the plainest loops.
#pragma once

#include "opdock/cpp/desc.hpp"

namespace opdock::test {

struct Array {
  Shape shape;
  std::vector<double> values;  // in plain order
};

// The canonical attributes of a window.
struct Window {
  Shape taps, stride, dilation, padding;
  int64_t groups = 1;
  bool ceil_mode = false;
  bool count_padding = false;
};

// Steps `index` through `shape` in plain order. Returns false after the last one.
bool next_index(Shape& index, Ints shape);

Array model_matmul(const Array& a, const Array& b);
// `bias` may be null.
Array model_conv(const Array& x, const Array& w, const Array* bias, const Window& window);
Array model_pool(const Array& x, const Window& window, bool average);

}  // namespace opdock::test
