// A plan for another size that shares with the template's own plan all that has not changed. For a
// decoder's next token, that is all but its caches and their attention.
#pragma once

#include "core/plans/plan.hpp"

namespace opdock::core {

// It borrows the decisions. Immutable, and shared by threads.
class Patcher {
 public:
  // `plan` was made from `first`.
  Patcher(const Decisions& first, std::shared_ptr<const Plan> plan);

  // Null if most nodes differ, or one of them converts, is empty or has a part in a placed concat.
  std::shared_ptr<const Plan> patch(const Decisions& decisions) const;

 private:
  class Patching;
  struct Origin {
    int instruction = kNone;
    int launch = 0;  // its first
  };

  const Decisions& first_;
  std::shared_ptr<const Plan> plan_;
  std::vector<Origin> origins_;  // of each node
  std::vector<bool> appends_;    // likewise
};

}  // namespace opdock::core
