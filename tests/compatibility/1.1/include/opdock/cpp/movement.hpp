// Operators that select, join and rearrange elements. They give views wherever the layout allows.
#pragma once

#include "opdock/cpp/elementwise.hpp"

namespace opdock {

// Python's begin:end:step.
struct Range {
  std::optional<int64_t> begin{};
  std::optional<int64_t> end{};
  int64_t step = 1;
};

namespace detail {

// Ranges for the leading axes, as the attributes of `slice`. Bounds are clamped, so an open one is
// simply the farthest there is.
struct Bounds {
  explicit Bounds(const std::vector<Range>& ranges) {
    for (const Range& range : ranges) {
      begin.push_back(range.begin.value_or(range.step < 0 ? INT64_MAX : 0));
      end.push_back(range.end.value_or(range.step < 0 ? INT64_MIN : INT64_MAX));
      step.push_back(range.step);
    }
  }
  Shape begin, end, step;
};

}  // namespace detail

// x[ranges...], with NumPy's rules: bounds are clamped.
inline Tensor slice(const Tensor& x, const std::vector<Range>& ranges) {
  const detail::Bounds bounds(ranges);
  return call("slice", {x}, {{"begin", bounds.begin}, {"end", bounds.end}, {"step", bounds.step}});
}

// The same, along one axis.
inline Tensor slice(const Tensor& x, int64_t axis, const Range& range) {
  const detail::Bounds bounds({range});
  return call(
      "slice", {x},
      {{"begin", bounds.begin}, {"end", bounds.end}, {"step", bounds.step}, {"axes", axis}});
}

// Bounds may count from the end, but must lie within the axis.
inline Tensor slice_axis(const Tensor& x, int64_t axis, int64_t begin,
                         std::optional<int64_t> end = {}) {
  return call("slice_axis", {x}, {{"axis", axis}, {"begin", begin}, {"end", end}});
}

// x[begin:end] along one axis, with bounds that may be traced. They are clamped.
inline Tensor slice_between(const Tensor& x, int64_t axis, const Size& begin,
                            const Size& end = INT64_MAX) {
  return call("slice", {x}, {{"begin", begin}, {"end", end}, {"axes", axis}});
}

// x[ranges...] = value, which is broadcast and cast to fit.
template <class Source>
requires Operands<Tensor, Source>
void assign(Tensor& x, const std::vector<Range>& ranges, const Source& value) {
  const detail::Bounds bounds(ranges);
  update(x, "slice_update", {detail::operand(value, x)},
         {{"begin", bounds.begin}, {"end", bounds.end}, {"step", bounds.step}});
}

// Into parts of these sizes.
inline std::vector<Tensor> split(const Tensor& x, const IntList& sizes, int64_t axis = 0) {
  return call_many("split", sizes.span().size(), {x}, {{"sizes", sizes.span()}, {"axis", axis}});
}

inline Tensor concat(const Tensors& parts, int64_t axis = 0) {
  return call("concat", parts, {{"axis", axis}});
}

inline Tensor stack(const Tensors& samples, int64_t axis = 0) {
  return call("stack", samples, {{"axis", axis}});
}

// NumPy's take: `axis` is replaced by the axes of `indices`.
inline Tensor gather(const Tensor& x, const Tensor& indices, int64_t axis = 0) {
  return call("gather", {x, indices}, {{"axis", axis}});
}

// `before` and `after` have one width per axis. `mode` is "constant", "edge", "reflect" or "wrap".
inline Tensor pad(const Tensor& x, const IntList& before, const IntList& after,
                  const char* mode = "constant", const Tensor& value = {}) {
  return call("pad", {x, value ? value : scalar(false, x)},
              {{"before", before.span()}, {"after", after.span()}, {"mode", mode}});
}

// Reverses the axes.
inline Tensor transpose(const Tensor& x) { return call("transpose", {x}); }
inline Tensor transpose(const Tensor& x, const IntList& axes) {
  return call("transpose", {x}, {{"axes", axes.span()}});
}

// One extent may be -1.
inline Tensor reshape(const Tensor& x, const IntList& shape) {
  return call("reshape", {x}, {{"shape", shape.span()}});
}

inline Tensor reshape(const Tensor& x, const std::same_as<Sizes> auto& shape) {
  return call("reshape", {x}, {{"shape", shape}});
}

inline Tensor broadcast_to(const Tensor& x, const IntList& shape) {
  return call("broadcast_to", {x}, {{"shape", shape.span()}});
}

inline Tensor broadcast_to(const Tensor& x, const std::same_as<Sizes> auto& shape) {
  return call("broadcast_to", {x}, {{"shape", shape}});
}

// A vector of int64 on the CPU.
inline Tensor integers(const Sizes& values) {
  if (std::ranges::none_of(values, &Size::is_traced)) return array(examples_of(values));
  return call("integers", {}, {{"values", values}});
}

// `axes` are those of the result.
inline Tensor expand_dims(const Tensor& x, const IntList& axes) {
  return call("expand_dims", {x}, {{"axes", axes.span()}});
}

// Drops every axis of extent 1.
inline Tensor squeeze(const Tensor& x) { return call("squeeze", {x}); }
inline Tensor squeeze(const Tensor& x, const IntList& axes) {
  return call("squeeze", {x}, {{"axes", axes.span()}});
}

// A dense tensor with storage of its own, so that a view no longer keeps a larger one alive.
inline Tensor copy(const Tensor& x) { return call("copy", {x}); }

template <Number Scalar>
Tensor full(const IntList& shape, Scalar value, DType dtype = DType::kFloat32) {
  return copy(broadcast_to(cast(scalar(value, zeros({}, dtype)), dtype), shape));
}

inline Tensor ones(const IntList& shape, DType dtype = DType::kFloat32) {
  return full(shape, true, dtype);
}

}  // namespace opdock
