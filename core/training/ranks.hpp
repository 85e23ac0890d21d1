// Keeping the processes of a world in step. Every rank calls these together.
#pragma once

#include <set>

#include "core/training/weights.hpp"

namespace opdock::core {

// Gives every rank the values of rank 0, for the weights that are not yet `in_common`. Returns
// whether all had those values already, as far as they are trained.
bool share_weights(Context& context, std::span<const Weight> weights,
                   std::set<std::string>& in_common);

// Whether any rank has a gradient for each weight. Throws unless all have taken `steps`.
std::vector<bool> agree_on_gradients(Context& context, const std::vector<bool>& has_gradient,
                                     int64_t steps);

// Replaces each that is not null by its mean over the ranks, or else by that of rank 0.
void share_gradients(Context& context, Outputs gradients, bool averages);

}  // namespace opdock::core
