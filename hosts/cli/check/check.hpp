// opdock check: tests a plugin against `reference`. See docs/plugins.md.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::cli::checker {

struct Options {
  std::string plugin;
  std::string policy;
  std::vector<std::string> only;  // patterns of case names
  std::vector<std::string> skip;
  std::vector<std::string> settings;  // OWNER:NAME=VALUE, for a block type or an operator
  uint64_t seed = 0;
  double timeout_seconds = 60;  // for each case
};

// Plugins are loaded only in child processes, so the caller must not have a runtime or threads.
Value report(const Options& options);
void print(const Value& report);

}  // namespace opdock::cli::checker
