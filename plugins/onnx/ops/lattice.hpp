// Constant indices that are evenly spaced, as exporters write slices and sliding windows.
#pragma once

#include "opdock/opdock.hpp"

namespace opdock::onnx {

// Index (i, j, ...) is origin + i * steps[0] + j * steps[1] + ...
struct Lattice {
  // Null unless `indices` are so, and none is negative. They may be null.
  static std::optional<Lattice> of(const Tensor* indices);

  int64_t last() const;

  Shape shape;
  int64_t origin = 0;
  Shape steps{};  // none is negative
};

// gather(x, indices, axis) as a view, or as a stack of a few. Null if it is neither.
Tensor gather_lattice(const Tensor& x, const Lattice& indices, int axis);

}  // namespace opdock::onnx
