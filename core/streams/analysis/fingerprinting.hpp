// Works out the fingerprint of a stream's model.
#pragma once

#include "core/streams/analysis/request.hpp"
#include "core/streams/analysis/timing.hpp"
#include "core/streams/push/fingerprint.hpp"

namespace opdock::core {

// A trace that does not depend on which kernels there are.
struct Printed {
  Graph graph;
  std::vector<std::string> literal_names;  // as in a Capture
  std::vector<TimedNode> timed{};          // if it is for a long signal: its nodes for any length
};

Fingerprint fingerprint_of(Context& context, const StreamRequest& request, const Printed& printed);

}  // namespace opdock::core
