// A stateless model, understood along time. It is traced for two lengths of the signal: an axis
// that differs between them is time, and all else must be the same in both.
#pragma once

#include "core/streams/analysis/request.hpp"
#include "core/streams/analysis/timing.hpp"
#include "core/streams/push/model.hpp"

namespace opdock::core {

struct Timeline {
  Graph graph;  // for one of those lengths
  std::vector<std::string> output_names;
  std::vector<TimedNode> nodes;  // of each of the graph's
  EdgeValues constants;
  // Of each edge; kNone for a constant.
  std::vector<int> axes;
  std::vector<int> lengths;
};

// Adds the inputs and the lengths to `model`, and sets its granule, period and fingerprint.
Timeline trace_timeline(Context& context, const StreamRequest& request, StreamModel& model);

}  // namespace opdock::core
