// What is worth trying, going by a plan's dispatch records and a profile of it.
#pragma once

#include <set>

#include "cli/tune/rules.hpp"
#include "opdock/cpp/value.hpp"

namespace opdock::cli::tune {

// One choice, for one or several sites of one operator.
struct Proposal {
  Choice choice;
  std::set<Site> sites;
  double share = 0;  // of the model's time, which those sites take now

  std::string words() const;
  // `rules` with these in the place of any for the same sites.
  std::vector<Rule> applied_to(std::vector<Rule> rules, const std::string& comment = "") const;
};

struct Survey {
  std::vector<Value> records;
  Value profile;
};

class Proposer {
 public:
  // `unfused` is of the base policy without fusion, which shows every backend that could take a
  // part of a fused operator. `plugins` is the runtime's report.
  Proposer(const Survey& unfused, const Value& plugins);

  // For the plan that `rules` give now, the weightiest first.
  std::vector<Proposal> propose(const Survey& current, const std::vector<Rule>& rules) const;

 private:
  std::set<std::string> fallbacks_;
  std::vector<Proposal> backends_;
};

// Equal for plans that run the same kernels in the same layouts.
std::string fingerprint(const std::vector<Value>& records);

}  // namespace opdock::cli::tune
