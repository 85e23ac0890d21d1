// Operators that the layers of networks are made of, besides those of linear.hpp.
#pragma once

#include "opdock/cpp/call.hpp"

namespace opdock {

// `approximate` is "none" or "tanh".
inline Tensor gelu(const Tensor& x, const char* approximate = "none") {
  return call("gelu", {x}, {{"approximate", approximate}});
}

// Standardizes over `axes`. `scale` and `bias` broadcast; either may be null.
inline Tensor layer_norm(const Tensor& x, const Tensor& scale = {}, const Tensor& bias = {},
                         const IntList& axes = -1, double epsilon = 1e-5) {
  const Tensor factor = scale || !bias ? scale : scalar(1, x);
  return call("layer_norm",
              bias     ? Tensors{x, factor, bias}
              : factor ? Tensors{x, factor}
                       : Tensors{x},
              {{"axes", axes.span()}, {"epsilon", epsilon}});
}

struct AttentionOptions {
  bool causal = false;  // the queries stand at the last keys, and see none after their own
  std::optional<double> scale{};    // one over the root of a query's length
  std::optional<int64_t> window{};  // how many keys a causal query sees, with its own
};

// softmax(q k' * scale + mask) v, over (..., heads, steps, size). Several heads of queries may
// share one of keys and values. A mask of bool says which keys are seen.
inline Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask = {},
                        const AttentionOptions& options = {}) {
  return call("attention", mask ? Tensors{q, k, v, mask} : Tensors{q, k, v},
              {{"causal", options.causal}, {"scale", options.scale}, {"window", options.window}});
}

// The attributes of `resize`. They mean what they do in ONNX.
struct ResizeOptions {
  std::string mode = "nearest";
  std::string coordinates = "half_pixel";
  std::string rounding = "round_prefer_floor";
  std::optional<std::vector<double>> scales{};  // for each axis; 0 for the ratio of its extents
  double cubic_a = -0.75;
  bool antialias = false;
  bool exclude_outside = false;
};

namespace detail {

inline Tensor resize(const Tensor& x, const Attribute& sizes, const IntList& axes,
                     const ResizeOptions& options) {
  return call("resize", {x},
              {sizes,
               {"axes", axes.span()},
               {"mode", options.mode.c_str()},
               {"coordinates", options.coordinates.c_str()},
               {"rounding", options.rounding.c_str()},
               {"scales", options.scales},
               {"cubic_a", options.cubic_a},
               {"antialias", options.antialias},
               {"exclude_outside", options.exclude_outside}});
}

}  // namespace detail

inline Tensor resize(const Tensor& x, const IntList& sizes, const IntList& axes,
                     const ResizeOptions& options = {}) {
  return detail::resize(x, {"sizes", sizes.span()}, axes, options);
}
inline Tensor resize(const Tensor& x, const std::same_as<Sizes> auto& sizes, const IntList& axes,
                     const ResizeOptions& options = {}) {
  return detail::resize(x, {"sizes", sizes}, axes, options);
}

}  // namespace opdock
