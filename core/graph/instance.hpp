// A traced graph at one size.
#pragma once

#include "core/graph/traced_graph.hpp"

namespace opdock::core {

// Whether an error from a shape rule or the dispatcher only says that a call does not fit.
inline bool is_misfit(const Error& error) {
  return error.code() == OD_INVALID_ARGUMENT || error.code() == OD_OUT_OF_RANGE ||
         error.code() == OD_WRONG_TYPE || error.code() == OD_UNSUPPORTED;
}

class Instance {
 public:
  // At the size that it was traced at.
  explicit Instance(std::shared_ptr<const TracedGraph> traced);

  // Takes the sizes of `arguments`, by running the shape rules of the nodes whose operands have
  // changed. `sizes` has room for all terms, and the values of the earlier ones and of the
  // elements; it gets the rest. False if forward might do otherwise at these sizes, or would fail;
  // only another `resize` may follow that.
  bool resize(Context& context, Inputs arguments, std::span<int64_t> sizes);

  const std::shared_ptr<const TracedGraph>& traced() const { return traced_; }
  // With nominal layouts.
  std::span<const DescriptorRef> descs() const { return descs_; }
  const AttributeTable& attributes() const { return attributes_; }
  // With those descriptors and attributes, and no traced size.
  Graph to_graph() const;

 private:
  class Resizing;

  std::shared_ptr<const TracedGraph> traced_;
  std::vector<DescriptorRef> descs_;
  AttributeTable attributes_;
  std::vector<bool> is_described_;
  EdgeIds argument_edges_;
  // A node is out of date if an input has changed after it ran. Both count calls of `resize`.
  std::vector<uint64_t> changed_at_;
  std::vector<uint64_t> ran_at_;
  uint64_t now_ = 1;
};

}  // namespace opdock::core
