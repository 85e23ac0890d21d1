#include "onnx/ops/lattice.hpp"

namespace opdock::onnx {
namespace {

constexpr int64_t kMostIndices = 1 << 22;
constexpr int64_t kMostWindows = 32;

}  // namespace

std::optional<Lattice> Lattice::of(const Tensor* indices) {
  if (indices == nullptr || indices->elements() == 0 || indices->elements() > kMostIndices ||
      (indices->dtype() != DType::kInt64 && indices->dtype() != DType::kInt32)) {
    return std::nullopt;
  }
  const Shape values = cast(*indices, DType::kInt64).to_vector<int64_t>();
  if (std::ranges::min(values) < 0) return std::nullopt;
  Lattice lattice{indices->shape(), values[0], Shape(indices->rank())};
  // Along each axis, from the last, the first `known` values must repeat with a constant shift.
  for (int64_t axis = indices->rank(), known = 1; axis-- > 0; known *= lattice.shape[axis]) {
    if (lattice.shape[axis] == 1) continue;
    const int64_t step = lattice.steps[axis] = values[known] - values[0];
    for (int64_t i = known; i < known * lattice.shape[axis]; ++i) {
      if (step < 0 || values[i] - values[i - known] != step) return std::nullopt;
    }
  }
  return lattice;
}

int64_t Lattice::last() const {
  int64_t index = origin;
  for (size_t axis = 0; axis < shape.size(); ++axis) index += (shape[axis] - 1) * steps[axis];
  return index;
}

Tensor gather_lattice(const Tensor& x, const Lattice& indices, int axis) {
  std::vector<size_t> varying;
  for (size_t i = 0; i < indices.shape.size(); ++i) {
    if (indices.shape[i] > 1 && indices.steps[i] == 0) return {};
    if (indices.shape[i] > 1) varying.push_back(i);
  }
  if (varying.size() > 2 || indices.last() >= x.size(axis)) return {};
  const auto window = [&](int64_t begin, size_t along) {
    const int64_t step = indices.steps[along];
    return slice(x, axis, {begin, begin + (indices.shape[along] - 1) * step + 1, step});
  };
  Tensor picked;
  if (varying.empty()) {
    picked = slice_axis(x, axis, indices.origin, indices.origin + 1);
  } else if (varying.size() == 1) {
    picked = window(indices.origin, varying[0]);
  } else {
    const size_t few = indices.shape[varying[0]] <= indices.shape[varying[1]] ? 0 : 1;
    if (indices.shape[varying[few]] > kMostWindows) return {};
    std::vector<Tensor> windows(indices.shape[varying[few]]);
    for (int64_t i = 0; i < std::ssize(windows); ++i) {
      windows[i] = window(indices.origin + i * indices.steps[varying[few]], varying[1 - few]);
    }
    picked = stack(windows, axis + static_cast<int>(few));
  }
  Sizes shape = x.sizes();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
  return indices.shape.size() == std::max<size_t>(varying.size(), 1) ? picked
                                                                     : reshape(picked, shape);
}

}  // namespace opdock::onnx
