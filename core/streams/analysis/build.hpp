// Making the model of a stream.
#pragma once

#include "core/streams/analysis/request.hpp"
#include "core/streams/push/model.hpp"

namespace opdock::core {

// The block's streams share one for as long as its parameters and the policy stay.
std::shared_ptr<const StreamModel> stream_model(Context& context, Block& block,
                                                const od_stream_def& definition);

// These fill in all but the sizes, and give the graph of a stage for a number of units. Its results
// are the sinks and then the cells. There may be none for a number other than 1.
using StageGraphs = std::function<std::optional<Graph>(size_t stage, int64_t units)>;
StageGraphs with_explicit_state(Context& context, const StreamRequest& request, StreamModel& model);
StageGraphs with_automatic_state(Context& context, const StreamRequest& request,
                                 StreamModel& model);

}  // namespace opdock::core
