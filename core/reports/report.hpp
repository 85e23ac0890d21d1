// A runtime's descriptions of itself. docs/policy.md gives their format.
#pragma once

#include "core/runtime/runtime.hpp"

namespace opdock::core {

Value report(Runtime& runtime, std::string_view topic);

}  // namespace opdock::core
