// ONNX has no atan2, so PyTorch exports it as Atan(y / x), with pi added or subtracted by whether
// y > 0. Where y is 0, that is not what the model was trained with: -pi for pi, and NaN at the
// origin. Vocoders take such angles of spectra, in which y is always 0 at both ends.
#pragma once

#include <unordered_map>

#include "onnx/ops/table.hpp"

namespace opdock::onnx {

// The divisions and comparisons of such angles, with the mappings that make them atan2.
std::unordered_map<const Node*, const Mapping*> find_angles(const Graph& graph);

}  // namespace opdock::onnx
