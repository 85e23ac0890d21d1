// Deciding how one call runs: docs/policy.md gives the order in which things are tried.
#pragma once

#include "registry/dispatcher.hpp"

namespace opdock::registry {

PlanRef make_plan(Dispatcher& dispatcher, const Call& call);

}  // namespace opdock::registry
