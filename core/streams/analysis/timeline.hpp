// A stateless model, understood along time. It is traced for two lengths of the signal: an axis
// that differs between them is time, and all else must be the same in both.
#pragma once

#include "core/streams/analysis/parameter_book.hpp"
#include "core/streams/analysis/request.hpp"
#include "core/streams/analysis/timing.hpp"
#include "core/streams/push/model.hpp"

namespace opdock::core {

struct Timeline : TimeAxes {
  int64_t frames = 0;  // the shorter of those lengths
  Graph graph;         // for that
  std::vector<std::string> literal_names;
  std::vector<std::string> output_names;
  std::vector<TimedNode> nodes;  // of each of the graph's
  std::optional<KnownValues> constants;
  std::vector<int> lengths;  // of each edge; kNone without a time axis
};

inline StreamRequest::Tracing along_time() {
  return {{.keeps = has_time_rule, .shows_lengths = true}};
}

// Adds the inputs and the lengths to `model`, and sets its granule and period.
Timeline trace_timeline(Context& context, const StreamRequest& request, StreamModel& model,
                        ParameterBook& book);

}  // namespace opdock::core
