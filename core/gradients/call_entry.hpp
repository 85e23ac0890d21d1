// One recorded call of an operator.
#pragma once

#include "core/gradients/tape_entry.hpp"
#include "core/graph/instance.hpp"

namespace opdock::core {

class CallEntry final : public TapeEntry {
 public:
  // It is made before the call, so that an update cannot overwrite what it saves.
  CallEntry(Context& context, const Operator& op, Inputs operands, Attributes attributes);
  // A copy of one that a trace recorded, with no links yet, at the size of `instance`. The operands
  // have the layouts that the plan gave their edges.
  CallEntry(Runtime& runtime, const CallEntry& traced, const Instance& instance,
            std::span<const int> producers, std::span<const DescriptorRef> planned);
  // Links the results that are floats to this entry.
  void finish(Context& context, Outputs results);

  std::string name() const override { return op_.name; }
  void check() const override;
  void derive(Context& context, const Demand& demand, Outputs gradients) const override;

  const Operator& op() const { return op_; }
  const std::vector<Value>& attributes() const { return attributes_; }
  const Descriptor& operand(size_t index) const { return *operands_[index]; }
  // Of a gather or a concat, from 0.
  int axis() const;
  // Whether it is a standard operator that only rearranges or cuts.
  bool is_view() const;
  // Whether it gives its first operand with some elements replaced.
  bool replaces() const;

 private:
  const Value* attribute(std::string_view name) const;
  bool scatters_by(std::string_view reduction) const;
  void note_edges(const Context& context, const Tensor& operand);

  const Operator& op_;
  std::vector<Value> attributes_;
  Few<DescriptorRef, 2> operands_;
  uint64_t saves_ = 0;
  // Only in a trace.
  EdgeIds edges_;  // of the operands, then the results; kNone for a literal
  std::shared_ptr<const Site> site_;
};

// Null unless the entry is a call of that operator.
inline const CallEntry* call_of(const TapeEntry& entry, std::string_view op) {
  const auto* call =
      entry.kind == TapeEntry::Kind::kCall ? static_cast<const CallEntry*>(&entry) : nullptr;
  return call != nullptr && call->op().name == op ? call : nullptr;
}

// In storage of its own, so that it does not keep what it is a view of from being overwritten.
TensorRef set_apart(Context& context, Tensor& view);

}  // namespace opdock::core
