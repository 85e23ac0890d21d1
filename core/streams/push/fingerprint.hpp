// What tells one model's saved state from another's: its operators and its weights. The policy, the
// machine and the largest push have no part in it.
#pragma once

#include <cstdint>
#include <string>

namespace opdock::core {

struct Fingerprint {
  std::string words() const;
  // Whether those words are another model's. Another release may trace the same model in another
  // way, so its words say nothing.
  bool contradicts(const std::string& words) const;

  uint64_t exact = 0;
  // Constants other than parameters may have come from kernels, which round in their own ways. They
  // are kept as a weighted sum, with the variance that rounding could give it. They may also follow
  // from the inputs that never change, which are no part of the model.
  double constants = 0;
  double variance = 0;
  uint64_t fixed_inputs = 0;
};

}  // namespace opdock::core
