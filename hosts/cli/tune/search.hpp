// A greedy search for rules that make the whole model faster.
#pragma once

#include "cli/tune/contender.hpp"
#include "cli/tune/proposals.hpp"

namespace opdock::cli::tune {

struct Findings {
  std::vector<Rule> rules;
  Value inputs;
  Value trials = Value::list();  // see docs/command.md
  size_t untried = 0;            // when the time ran out
  double before_ns = 0;
  double after_ns = 0;
};

// Starts no trial after `arguments.budget` seconds. `plugins` is the runtime's report.
Findings search(const Arguments& arguments, const BasePolicy& base, const Value& plugins);

}  // namespace opdock::cli::tune
