// Matrix products, convolution and pooling.
//
// Windows slide over 1 to 3 spatial axes, which follow the batch and channel axes. A list option
// has one entry for all spatial axes or one for each; `padding` may also give all the widths before
// and then all those after.
#pragma once

#include "opdock/cpp/call.hpp"

namespace opdock {

inline Tensor matmul(const Tensor& a, const Tensor& b) { return call("matmul", {a, b}); }

// As NumPy's: einsum("bij,bjk->bik", {a, b}).
inline Tensor einsum(const std::string& equation, const Tensors& operands) {
  return call("einsum", operands, {{"equation", equation.c_str()}});
}

struct ConvOptions {
  Shape stride{1};
  Shape padding{0};
  Shape dilation{1};
  int64_t groups = 1;
};

// `weight` is (filters, channels / groups, taps...). `bias` may be null.
inline Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                   const ConvOptions& options = {}) {
  return call("conv", bias ? Tensors{x, weight, bias} : Tensors{x, weight},
              {{"stride", options.stride},
               {"padding", options.padding},
               {"dilation", options.dilation},
               {"groups", options.groups}});
}

// The transpose of conv, which spreads each element over a window. `weight` is (channels,
// filters / groups, taps...), `padding` is cut from the result, and `output_padding` lengthens it.
inline Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                             const ConvOptions& options = {}, const IntList& output_padding = 0) {
  return call("conv_transpose", bias ? Tensors{x, weight, bias} : Tensors{x, weight},
              {{"stride", options.stride},
               {"padding", options.padding},
               {"dilation", options.dilation},
               {"groups", options.groups},
               {"output_padding", output_padding.span()}});
}

struct PoolOptions {
  Shape stride{};  // the window, when empty
  Shape padding{0};
  Shape dilation{1};
  bool ceil_mode = false;
};

inline Tensor max_pool(const Tensor& x, const IntList& window, const PoolOptions& options = {}) {
  return call("max_pool", {x},
              {{"window", window.span()},
               {"stride", options.stride},
               {"padding", options.padding},
               {"dilation", options.dilation},
               {"ceil_mode", options.ceil_mode}});
}

inline Tensor avg_pool(const Tensor& x, const IntList& window, const PoolOptions& options = {},
                       bool count_padding = false) {
  return call("avg_pool", {x},
              {{"window", window.span()},
               {"stride", options.stride},
               {"padding", options.padding},
               {"dilation", options.dilation},
               {"ceil_mode", options.ceil_mode},
               {"count_padding", count_padding}});
}

}  // namespace opdock
