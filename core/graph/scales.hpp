// Which constant scales and shifts may be folded. Applied in another order, extreme ones overflow,
// vanish or cancel where eager calls do not.
#pragma once

#include <cmath>
#include <unordered_map>

#include "core/graph/graph.hpp"

namespace opdock::core {

class Magnitudes {
 public:
  // Computes and reads these factors, with as few of `nodes` as it takes.
  Magnitudes(Context& context, const Graph& graph, std::span<const Node> nodes,
             std::span<const TensorRef> parameters, const ScaleChain& scalings);

  // Whether the weights, each shift, and each product of the scales up to some point, are moderate.
  bool allow(const ScaleChain& chain) const;

 private:
  struct Extremes {
    double least = HUGE_VAL;  // of those that are not zero
    double most = 0;          // infinite if there is a NaN
    bool has_zero = false;
  };
  static Extremes extremes_of(Context& context, Tensor& tensor);

  std::unordered_map<EdgeId, Extremes> extremes_;
  std::unordered_map<EdgeId, bool> are_moderate_;  // of weights
};

// Whether the scales that the graph has folded are still moderate with these parameters.
bool allow_folded_scales(Context& context, const Graph& graph,
                         std::span<const TensorRef> parameters);

}  // namespace opdock::core
