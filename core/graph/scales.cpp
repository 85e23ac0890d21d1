#include "core/graph/scales.hpp"

#include "core/eager/host_data.hpp"
#include "core/graph/evaluate.hpp"

namespace opdock::core {
namespace {

// Trained networks stay within these. Scaled by them, a float32 weight from 2^-46 to 2^104 is still
// a normal number.
constexpr double kLeastScale = 0x1p-80;
constexpr double kMostScale = 0x1p24;

template <class T>
std::vector<double> elements_as_doubles(Context& context, Tensor& tensor) {
  std::vector<T> elements(tensor.desc().elements());
  read(context, tensor, std::as_writable_bytes(std::span(elements)));
  return {elements.begin(), elements.end()};
}

}  // namespace

Magnitudes::Magnitudes(Context& context, const Graph& graph, std::span<const Node> nodes,
                       std::span<const TensorRef> parameters, const EdgeIds& edges) {
  if (edges.empty()) return;
  const EdgeValues values = evaluate_constants(context, graph, nodes, parameters, edges);
  for (const EdgeId edge : edges) {
    if (!extremes_.contains(edge)) extremes_.emplace(edge, extremes_of(context, *values[edge]));
  }
}

Magnitudes::Extremes Magnitudes::extremes_of(Context& context, Tensor& tensor) {
  Extremes found;
  for (const double value : tensor.desc().dtype() == DType::kFloat32
                                ? elements_as_doubles<float>(context, tensor)
                                : elements_as_doubles<double>(context, tensor)) {
    found.most = std::max(found.most, std::isnan(value) ? HUGE_VAL : std::abs(value));
    if (value == 0) {
      found.has_zero = true;
    } else {
      found.least = std::min(found.least, std::abs(value));
    }
  }
  return found;
}

bool Magnitudes::allow(const ScaleChain& chain) const {
  double least = 1;
  double most = 1;
  for (const Scaling& scaling : chain) {
    const Extremes& factor = extremes_.at(scaling.factor);
    if (scaling.kind == Scaling::Kind::kShift) {
      if (factor.most > kMostScale) return false;
      continue;
    }
    const bool divides = scaling.kind == Scaling::Kind::kDivide;
    if (divides && factor.has_zero) return false;
    least *= divides ? 1 / factor.most : factor.least;
    most *= divides ? 1 / factor.least : factor.most;
    if (!(least >= kLeastScale && most <= kMostScale)) return false;
  }
  return true;
}

bool allow_folded_scales(Context& context, const Graph& graph,
                         std::span<const TensorRef> parameters) {
  EdgeIds factors;
  for (const ScaleChain& chain : graph.folded_scales) {
    for (const Scaling& scaling : chain) factors.push_back(scaling.factor);
  }
  const Magnitudes magnitudes(context, graph, graph.folded, parameters, factors);
  return std::ranges::all_of(graph.folded_scales,
                             [&](const ScaleChain& chain) { return magnitudes.allow(chain); });
}

}  // namespace opdock::core
