// What the decompositions of several families share.
#pragma once

#include "onnx/errors.hpp"
#include "onnx/ops/families.hpp"
#include "opdock/cpp/indexing.hpp"

namespace opdock::onnx {

// For an input that must be there, although an earlier one need not.
inline const Tensor& needed(const NodeCall& io, size_t input) {
  if (!io.has(input)) fail(OD_BAD_FILE, "input ", input, " is missing");
  return io.tensor(input);
}

// Null if it is left out.
inline Tensor if_given(const NodeCall& io, size_t input) {
  return io.has(input) ? io.tensor(input) : Tensor();
}

// Refuses the inputs from `first` to `last`.
inline void refuse_inputs(const NodeCall& io, size_t first, size_t last, const char* what) {
  for (size_t input = first; input <= std::min(last, io.input_count()); ++input) {
    if (io.has(input)) fail(OD_UNSUPPORTED, "input ", input, ", ", what, ", is not supported");
  }
}

inline const Tensor& floats_of(const NodeCall& io, size_t input) {
  const Tensor& x = io.tensor(input);
  if (!is_float(x.dtype())) {
    fail(OD_WRONG_TYPE, "input ", input, " is ", name_of(x.dtype()), ", not a float");
  }
  return x;
}

inline const Tensor& ranked(const NodeCall& io, size_t input, int least, int most = INT32_MAX) {
  const Tensor& x = io.tensor(input);
  if (x.rank() < least || x.rank() > most) {
    fail(OD_INVALID_ARGUMENT, "input ", input, " has shape ", x.shape(), ", but needs ",
         x.rank() < least ? text("at least ", least) : text("at most ", most), " axes");
  }
  return x;
}

inline Size count_of(const Tensor& x) { return product_of(x.sizes()); }

// `constant`, where an operator can take it together with `x`.
inline Tensor beside(const Tensor& x, const Tensor& constant) {
  return x.is_on_host() ? constant : constant.to_device(x.device());
}

// As an int64 scalar beside `x`.
inline Tensor scalar_of(const Size& size, const Tensor& x) {
  return beside(x, size.is_traced() ? reshape(integers({size}), {}) : scalar(size.example));
}

// 0, 1, ..., count - 1 as int64, beside `x`.
inline Tensor counting(const Tensor& x, const Size& count) { return beside(x, arange(count)); }

// A vector as `axis` of a tensor whose other axes have extent 1.
inline Tensor along(const Tensor& vector, int axis, int rank) {
  Sizes shape(rank, 1);
  shape[axis] = count_of(vector);
  return reshape(vector, shape);
}

inline Tensor move_axis(const Tensor& x, int from, int to) {
  Shape axes = axes_from(0, x);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return transpose(x, axes);
}

// With `value` added at the end of `axis`, up to `extent`.
inline Tensor lengthened(const Tensor& x, int axis, const Size& extent, const Tensor& value = {}) {
  if (x.size(axis) >= extent) return x;
  Sizes after(x.rank());
  after[axis] = extent - x.size(axis);
  return call("pad", {x, value ? value : scalar(false, x)},
              {{"before", Sizes(x.rank())}, {"after", after}});
}

}  // namespace opdock::onnx
