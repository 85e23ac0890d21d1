// A stream's model without its weights, so that others of the same architecture need no planning.
#pragma once

#include "core/streams/analysis/analysis.hpp"

namespace opdock::core {

struct Blueprint {
  Blueprint(const StreamRequest& request, const StreamModel& planned, Analysis analysis,
            const ParameterBook& book);

  // With the parameters of the request's block. None unless that does the same with them.
  std::optional<StreamModel> model_for(Context& context, StreamRequest request) const;

 private:
  struct Witness {
    int64_t frames;
    Printed trace;
    std::vector<std::string> output_names;
  };

  // By the names that they have here.
  std::optional<std::map<std::string, TensorRef>> parameters_of(Context& context,
                                                                const StreamRequest& request) const;

  StreamModel model_;
  Printed printed_;
  StreamRequest::Tracing tracing_;
  bool freezes_states_;
  std::vector<Witness> witnesses_;
  std::map<std::string, int> indices_;
  std::map<std::string, TensorRef> consulted_;
};

}  // namespace opdock::core
