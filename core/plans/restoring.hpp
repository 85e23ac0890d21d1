// Finds the packed constants that can give their weights back, and stows those weights.
#pragma once

#include <map>

#include "core/graph/evaluate.hpp"
#include "core/memory/stowage.hpp"

namespace opdock::core {

class Stower {
 public:
  // It has the sources among `values` on loan.
  Stower(Context& context, const Graph& graph, const EdgeValues& values);

  // A folded node has just been computed.
  void note(const Node& node, const EdgeValues& values);
  // A plan reads `packed`, which is `view` or has its elements in another layout.
  void offer(const Tensor& view, const TensorRef& packed, bool is_converted);

 private:
  struct Cast {
    TensorRef source;
    DescriptorRef result;
  };

  void halve(const Tensor& weight, const EdgeValues& values);

  Context& context_;
  const Graph& graph_;
  std::map<const Storage*, Loan> loans_;
  std::map<uint64_t, Cast> exact_casts_;  // by the id of the result's storage
};

}  // namespace opdock::core
