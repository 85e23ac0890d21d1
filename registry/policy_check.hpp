// Holding a policy against the plugins and devices that are really there.
#pragma once

#include "registry/catalog.hpp"
#include "registry/policy.hpp"

namespace opdock::registry {

// Something that a policy names, and this machine lacks. One file may serve many machines, so it is
// only a warning.
struct Problem {
  std::string message;  // with the file and the line
  bool is_foreseen;     // by an optional rule, or an `avoid`: the policy still does what it says

  bool operator==(const Problem&) const = default;
};

// Throws if a required plugin is absent, or a rule names a standard operator that does not exist.
std::vector<Problem> check_policy(const Policy& policy, const Catalog& catalog);

}  // namespace opdock::registry
