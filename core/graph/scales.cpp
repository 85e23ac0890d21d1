#include "core/graph/scales.hpp"

#include "core/eager/host_data.hpp"
#include "core/graph/evaluate.hpp"
#include "core/graph/exactness.hpp"

namespace opdock::core {
namespace {

// Trained networks stay within these. Scaled by them, a float32 weight from 2^-46 to 2^104 is still
// a normal number.
constexpr double kLeastScale = 0x1p-80;
constexpr double kMostScale = 0x1p24;
constexpr float kWeightLimit = 0x1p104F;

template <class T>
std::vector<double> elements_as_doubles(Context& context, Tensor& tensor) {
  std::vector<T> elements(tensor.desc().elements());
  read(context, tensor, std::as_writable_bytes(std::span(elements)));
  return {elements.begin(), elements.end()};
}

std::vector<double> doubles_of(Context& context, Tensor& tensor) {
  return tensor.desc().dtype() == DType::kFloat32 ? elements_as_doubles<float>(context, tensor)
                                                  : elements_as_doubles<double>(context, tensor);
}

bool are_moderate(Context& context, Tensor& weights) {
  const Descriptor& desc = weights.desc();
  if (desc.dtype() == DType::kFloat32 && desc.device()->is_host() && desc.is_dense())
    return is_below(weights, kWeightLimit);
  return std::ranges::all_of(doubles_of(context, weights),
                             [](double weight) { return std::abs(weight) < kWeightLimit; });
}

}  // namespace

Magnitudes::Magnitudes(Context& context, const Graph& graph, std::span<const Node> nodes,
                       std::span<const TensorRef> parameters, const ScaleChain& scalings) {
  if (scalings.empty()) return;
  EdgeIds edges(scalings.size());
  std::ranges::transform(scalings, edges.begin(), &Scaling::factor);
  const EdgeValues values = evaluate_constants(context, graph, nodes, parameters, edges);
  for (const auto& [edge, kind] : scalings) {
    if (kind != Scaling::Kind::kWeights) {
      if (!extremes_.contains(edge)) extremes_.emplace(edge, extremes_of(context, *values[edge]));
    } else if (!are_moderate_.contains(edge)) {
      are_moderate_.emplace(edge, are_moderate(context, *values[edge]));
    }
  }
}

Magnitudes::Extremes Magnitudes::extremes_of(Context& context, Tensor& tensor) {
  Extremes found;
  for (const double value : doubles_of(context, tensor)) {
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
    if (scaling.kind == Scaling::Kind::kWeights) {
      if (!are_moderate_.at(scaling.factor)) return false;
      continue;
    }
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
  ScaleChain all;
  for (const ScaleChain& chain : graph.folded_scales)
    all.insert(all.end(), chain.begin(), chain.end());
  const Magnitudes magnitudes(context, graph, graph.folded, parameters, all);
  return std::ranges::all_of(graph.folded_scales,
                             [&](const ScaleChain& chain) { return magnitudes.allow(chain); });
}

}  // namespace opdock::core
