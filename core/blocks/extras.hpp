// What a planned call does besides giving its result: it reads the parameters that change on every
// step as further arguments, and has further results, to set parameters and to save for a backward.
#pragma once

#include "core/blocks/block.hpp"

namespace opdock::core {

class BlockTrace;

class PlannedBackward;

class Extras {
 public:
  // Rewrites the graph of a trace whose results are set. The parameters that are to be arguments
  // move from `parameters` to `live`.
  Extras(Block& block, BlockTrace& trace, std::vector<TensorRef>& parameters,
         std::vector<TensorRef>& live);

  bool is_empty() const { return !has_live_ && stores_.empty() && !backward_; }
  // The pattern; null if no result is tracked.
  const std::shared_ptr<const PlannedBackward>& backward() const { return backward_; }

  // After the plan has run. Gives the results that are the caller's.
  Outputs apply(Context& context, const PlannedBackward* backward, Inputs operands,
                Outputs results) const;

 private:
  size_t given_count_;
  bool has_live_ = false;
  std::vector<std::function<void(TensorRef)>> stores_;  // each sets a parameter
  std::shared_ptr<const PlannedBackward> backward_;
};

}  // namespace opdock::core
