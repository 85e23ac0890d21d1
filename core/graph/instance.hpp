// A traced graph at one size.
#pragma once

#include "core/graph/readers.hpp"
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
  std::vector<std::pair<EdgeId, int>> arguments_;  // with their places in a call
  Readers readers_;
  // Of each node: whether it has traced sizes, and whether it has to run its shape rule again.
  std::vector<bool> has_sizes_;
  std::vector<bool> is_stale_;
};

}  // namespace opdock::core
