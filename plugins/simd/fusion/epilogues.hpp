// Turning elementwise nodes into the steps of a fused operator.
#pragma once

#include "common/matcher.hpp"

namespace opdock::simd {

// The attribute `steps` for `nodes`, which are in order. `values` are the edges of the operands.
Shape steps_of(const Fusion& fusion, std::span<const int32_t> nodes, std::vector<int32_t> values);

// Calls visit(claim, last node) for `head` with an epilogue of each length, from none on, after
// node `from`. It ends before a step with an operand from outside that `takes` refuses.
void for_each_epilogue(const common::Matcher& matcher, const Claim& head, int32_t from,
                       const std::function<bool(const DescView& operand)>& takes,
                       const std::function<void(Claim claim, int32_t last)>& visit,
                       const char* attribute = "steps");

}  // namespace opdock::simd
