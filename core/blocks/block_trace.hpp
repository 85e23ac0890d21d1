// The trace of a block's forward, which may read and set the members of blocks.
#pragma once

#include "core/blocks/dependencies.hpp"
#include "core/tracing/trace.hpp"

namespace opdock::core {

class BlockTrace final : public Trace {
 public:
  BlockTrace(Context& context, Inputs leaves, Guard& guard, Dependencies& dependencies)
      : Trace(context, leaves, guard), dependencies_(dependencies) {}

  // Null unless the context is making one.
  static BlockTrace* of(const Context& context);
  bool is_of_block() const override { return true; }

  TensorRef parameter(Block& block, std::string_view path);
  // Has each call set the parameter. False if the caller is to set it now: it is new or changes its
  // shape, or the trace has just been abandoned.
  bool assign(Block& block, std::string_view path, Tensor& tensor);
  void watch(Block& block);
  void accept_init(const Block& block) { dependencies_.accept_init(block); }

 private:
  friend class Extras;

  using Slot = std::pair<Block*, std::string>;  // a block, and the name of a parameter of its own

  Dependencies& dependencies_;
  std::map<std::pair<Slot, const Device*>, EdgeId> parameter_edges_;
  std::map<Slot, size_t> assigned_;  // among the assignments
};

}  // namespace opdock::core
