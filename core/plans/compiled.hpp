// From a traced graph to something that runs.
#pragma once

#include "core/plans/folds.hpp"

namespace opdock::core {

// Immutable, and shared by threads.
class Compiled {
 public:
  // Plans the graph for calls whose first arguments are like these.
  Compiled(Context& context, Graph graph, Inputs arguments, std::span<const TensorRef> parameters,
           Folds& folds, Constants& constants);

  // The plan holds only for calls in which these have room along the same axis as now, or none.
  const std::vector<int>& appendable_arguments() const { return graph_.appendable_arguments; }

  // Whether the plan is right for other parameters with the same descriptors.
  bool suits(Context& context, std::span<const TensorRef> parameters) const;
  // For such parameters.
  Constants constants_for(Context& context, std::span<const TensorRef> parameters,
                          Folds& folds) const {
    return Folding(context, folds, graph_, parameters).make_all(plan_constants(), false);
  }

  // False once the host has the address of a constant, such as one that it got as a result.
  bool is_intact(const Constants& constants) const;

  // Null results are made; otherwise all are written into.
  [[gnu::always_inline]] void run(Context& context, const Constants& constants, Inputs arguments,
                                  Outputs results) const {
    if (!results.empty() && results[0]) check_fit(results);
    plan_ ? run_plan(context, *plan_, constants.tensors, arguments, results)
          : interpret(context, constants, arguments, results);
  }

  // Of each edge. One that the plan does without keeps its nominal layout.
  std::vector<DescriptorRef> layouts() const;

  // Null if the nodes run as eager calls.
  const Plan* plan() const { return plan_.get(); }
  size_t result_count() const { return graph_.results.size(); }

 private:
  void check_fit(Outputs outputs) const;
  std::span<const PlanConstant> plan_constants() const { return plan_ ? plan_->constants : given_; }
  static std::shared_ptr<const Plan> make_plan(Context& context, Graph& graph, Inputs arguments);
  void interpret(Context& context, const Constants& constants, Inputs arguments,
                 Outputs results) const;

  Graph graph_;
  bool sizes_vary_;
  // Without one, the nodes run as eager calls: where one decomposes or leaves the device.
  std::shared_ptr<const Plan> plan_;
  std::vector<Edge> planned_edges_;  // only for a backward
  std::vector<PlanConstant> given_;  // what those calls read besides the arguments
};

}  // namespace opdock::core
