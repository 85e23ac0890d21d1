// Making the model of a stream.
#pragma once

#include "core/streams/analysis/request.hpp"
#include "core/streams/push/model.hpp"

namespace opdock::core {

// The block's streams share one for as long as its parameters and the policy stay.
std::shared_ptr<const StreamModel> stream_model(Context& context, Block& block,
                                                const od_stream_def& definition);

}  // namespace opdock::core
