// What tells one model's saved state from another's: its operators and its weights. The policy, the
// machine and the largest push have no part in it.
#pragma once

#include "core/streams/analysis/request.hpp"
#include "core/streams/analysis/timing.hpp"

namespace opdock::core {

class Fingerprint {
 public:
  Fingerprint() = default;
  // The graph was traced with has_time_rule; `literal_names` are as in a Capture. `timed` is empty,
  // or has each of its nodes in the form that no length affects.
  Fingerprint(Context& context, const StreamRequest& request, const Graph& graph,
              std::span<const std::string> literal_names, std::span<const TimedNode> timed = {});

  std::string words() const;
  // Whether those words are another model's. Another release may trace the same model in another
  // way, so its words say nothing.
  bool contradicts(const std::string& words) const;

 private:
  void add(uint64_t word) { exact_ = registry::mix(exact_, word); }
  void add(const Value& attribute);
  void add_literal(Context& context, Tensor& literal, bool is_parameter);

  uint64_t exact_ = 0;
  // Constants other than parameters may have come from kernels, which round in their own ways. They
  // are kept as a weighted sum, with the variance that rounding could give it. They may also follow
  // from the inputs that never change, which are no part of the model.
  double constants_ = 0;
  double variance_ = 0;
  uint64_t weighting_ = 1;
  uint64_t fixed_inputs_ = 0;
};

}  // namespace opdock::core
