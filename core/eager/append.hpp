// Concat, which appends in place where it can. docs/tensors.md has the rules.
#pragma once

#include "core/eager/selection.hpp"

namespace opdock::core {

TensorRef concat(Context& context, Inputs inputs, Attributes attributes);

}  // namespace opdock::core
