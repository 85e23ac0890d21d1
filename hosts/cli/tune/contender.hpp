// A model in a runtime of its own, so that two policies can take turns without planning again.
#pragma once

#include "cli/check/data.hpp"
#include "cli/commands.hpp"
#include "cli/model.hpp"

namespace opdock::cli::tune {

// One of the model's results, on the host, since the policy might not allow a cast.
using Output = checker::Array;

// Floats may differ by rounding, relative to the largest that is expected; nothing else may.
bool agree(const std::vector<Output>& got, const std::vector<Output>& expected);

class Contender {
 public:
  Contender(const Arguments& arguments, const std::string& policy);

  // Plans the model afresh under `policy`, and gives the dispatch records of one call.
  std::vector<Value> plan(const std::string& policy);
  std::vector<Output> outputs() const;
  // The profile's "operators", of one call.
  Value profile() const;
  // See Turn.
  double take_turn() const;
  Value describe_inputs() const;

 private:
  Runtime runtime_;
  Context context_;
  Model model_;
  std::vector<Tensor> inputs_;
};

}  // namespace opdock::cli::tune
