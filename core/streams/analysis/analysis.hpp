// What a stream's model is planned from.
#pragma once

#include "core/streams/analysis/fingerprinting.hpp"
#include "core/streams/analysis/parameter_book.hpp"
#include "core/streams/push/model.hpp"

namespace opdock::core {

struct Analysis {
  // The graph of a stage, as in SizedStage. There may be none for a number of units other than 1.
  std::function<std::optional<Graph>(size_t stage, int64_t units)> graph_of;
  Printed printed;
  // It holds for any block that has the same traces at these lengths.
  Shape lengths;
  StreamRequest::Tracing tracing;
};

// The explicit state of a model does not hold all its history.
struct HiddenHistory : Error {
  explicit HiddenHistory(const Error& cause) : Error(cause) {}
};

// These fill in all but the sizes. The first may throw HiddenHistory.
Analysis with_explicit_state(Context& context, const StreamRequest& request, StreamModel& model,
                             ParameterBook& book);
Analysis with_automatic_state(Context& context, const StreamRequest& request, StreamModel& model,
                              ParameterBook& book);

}  // namespace opdock::core
