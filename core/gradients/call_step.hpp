// One recorded call of an operator.
#pragma once

#include "core/gradients/step.hpp"
#include "core/graph/graph.hpp"

namespace opdock::core {

class CallStep final : public Step {
 public:
  // It is made before the call, so that an update cannot overwrite what it saves.
  CallStep(Context& context, const Operator& op, Inputs operands, Attributes attributes);
  // Links the results that are floats to this step.
  void finish(Context& context, Outputs results);

  std::string name() const override { return op_.name; }
  void check() const override;
  void derive(Context& context, const Demand& demand, Outputs gradients) const override;

  // After a trace: the operands have the layouts that the plan gave their edges.
  void adopt_layouts(std::span<const DescriptorRef> planned);

 private:
  void note_edges(const Context& context, const Tensor& operand);

  const Operator& op_;
  std::vector<Value> attributes_;
  Few<DescriptorRef, 2> operands_;
  uint64_t saves_ = 0;
  // Only in a trace.
  EdgeIds edges_;  // of the operands, then the results; kNone for a literal
  std::shared_ptr<const Site> site_;
};

}  // namespace opdock::core
