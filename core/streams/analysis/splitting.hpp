// A stream splits a signal into calls of a model with explicit state. That is right only if the
// state holds all the history, which a short run on noise shows.
#pragma once

#include "core/streams/analysis/request.hpp"
#include "core/streams/push/model.hpp"

namespace opdock::core {

// Which of the model's results is each of the stream's outputs, and each next state.
struct ResultRoles {
  std::vector<size_t> outputs;
  std::vector<size_t> next_states;
};

// Throws, with the operator if it can tell, where several calls give other frames than one. `unit`
// is the graph for one granule, traced with has_time_rule.
void require_any_split(Context& context, const StreamRequest& request, const StreamModel& model,
                       const ResultRoles& roles, const Graph& unit);

}  // namespace opdock::core
