// From a traced graph to something that runs.
#pragma once

#include "core/plans/folds.hpp"
#include "core/plans/patching.hpp"

namespace opdock::core {

// What the passes make of a graph. Immutable, and shared by threads.
class Compiled {
 public:
  // Plans the graph for calls whose first arguments are like these. If it `is_open`, no pass counts
  // on their extents.
  Compiled(Context& context, Graph graph, Inputs arguments, std::span<const TensorRef> parameters,
           Folds& folds, Constants& constants, bool is_open = false);

  // At its own size. Null if the nodes run as eager calls.
  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  bool is_open() const { return decisions_.has_value(); }
  // At another, with the same constants; null if that cannot be. It must be open.
  std::shared_ptr<const Plan> plan_at(Context& context, const Instance& instance,
                                      Inputs arguments) const;

  // A plan holds only for calls in which these have room along the same axis as when it was made.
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

  // `plan` is one of its own. Null results are made; otherwise all are written into.
  [[gnu::always_inline]] void run(Context& context, const Plan* plan, const Constants& constants,
                                  Inputs arguments, Outputs results) const {
    if (!results.empty() && results[0]) check_fit(plan, results);
    plan != nullptr ? run_plan(context, *plan, constants.tensors, arguments, results)
                    : interpret(context, constants, arguments, results);
  }

  // Of each edge, at its own size. One that the plan does without keeps its nominal layout.
  std::vector<DescriptorRef> layouts() const;
  size_t result_count() const { return graph_.results.size(); }

 private:
  void check_fit(const Plan* plan, Outputs outputs) const;
  std::span<const PlanConstant> plan_constants() const { return plan_ ? plan_->constants : given_; }
  void make_plan(Context& context, Inputs arguments);
  void interpret(Context& context, const Constants& constants, Inputs arguments,
                 Outputs results) const;

  Graph graph_;
  bool sizes_vary_;
  bool has_partitions_ = false;  // with the first parameters in them
  // Without one, the nodes run as eager calls: where one decomposes or leaves the device.
  std::shared_ptr<const Plan> plan_;
  Graph fused_;                         // only if it is open, or for a backward
  std::optional<Decisions> decisions_;  // only if it is open
  std::optional<Patcher> patcher_;      // likewise
  std::vector<PlanConstant> given_;     // what those calls read besides the arguments
};

}  // namespace opdock::core
