#include "core/streams/analysis/blueprint.hpp"

#include "core/streams/analysis/likeness.hpp"

namespace opdock::core {
namespace {

Printed without_parameters(Printed trace) {
  for (size_t i = 0; i < trace.literal_names.size(); ++i) {
    if (!trace.literal_names[i].empty()) trace.graph.literals[i].reset();
  }
  return trace;
}

bool same_structure(const Graph& a, const Graph& b) {
  return a.results == b.results && a.literals.size() == b.literals.size() &&
         std::ranges::equal(a.edges, b.edges,
                            [](const Edge& x, const Edge& y) {
                              return x.source == y.source && x.index == y.index &&
                                     x.desc->equals(*y.desc);
                            }) &&
         std::ranges::equal(a.nodes, b.nodes, [](const Node& x, const Node& y) {
           return same_wiring(x, y) && same_attributes(x, y);
         });
}

// Calls visit(plan) until it gives false.
template <class Visit>
bool all_plans(StreamModel& model, const Visit& visit) {
  return std::ranges::all_of(model.stages, [&](Stage& stage) {
    return std::ranges::all_of(stage.sizes, [&](SizedStage& size) {
      return visit(size.plan) && (!size.prologue || visit(*size.prologue));
    });
  });
}

}  // namespace

Blueprint::Blueprint(const StreamRequest& request, const StreamModel& planned, Analysis analysis,
                     const ParameterBook& book)
    : model_(planned),
      printed_(without_parameters(std::move(analysis.printed))),
      tracing_(std::move(analysis.tracing)),
      freezes_states_(request.has_frozen_states()),
      indices_(book.indices),
      consulted_(book.consulted) {
  model_.parameters.clear();
  all_plans(model_, [](StagePlan& plan) {
    plan.drop_parameters();
    return true;
  });
  for (const int64_t frames : analysis.lengths) {
    StreamTrace trace = request.trace(frames, tracing_);
    witnesses_.push_back(
        {frames, without_parameters({std::move(trace.graph), std::move(trace.literal_names)}),
         std::move(trace.output_names)});
  }
}

std::optional<std::map<std::string, TensorRef>> Blueprint::parameters_of(
    Context& context, const StreamRequest& request) const {
  std::map<std::string, TensorRef> parameters(consulted_);
  for (const auto& [frames, old, output_names] : witnesses_) {
    const StreamTrace trace = request.trace(frames, tracing_);
    if (trace.output_names != output_names || !same_structure(old.graph, trace.graph))
      return std::nullopt;
    for (size_t i = 0; i < old.literal_names.size(); ++i) {
      const TensorRef& value = trace.graph.literals[i];
      const std::string& name = old.literal_names[i];
      const TensorRef& known =
          name.empty() ? old.graph.literals[i] : parameters.try_emplace(name, value).first->second;
      if (!same_values(context, *known, *value)) return std::nullopt;
    }
  }
  return parameters;
}

std::optional<StreamModel> Blueprint::model_for(Context& context, StreamRequest request) const {
  if (freezes_states_) request.freeze_states();
  const Planning planning(context, model_.dispatcher);
  try {
    const auto parameters = parameters_of(context, request);
    const auto is_missing = [&](const std::string& name) {
      return !name.empty() && !parameters->contains(name);
    };
    if (!parameters || std::ranges::any_of(printed_.literal_names, is_missing)) return std::nullopt;
    StreamModel model = model_;
    model.parameters.resize(indices_.size());
    for (const auto& [name, index] : indices_) {
      if (is_missing(name)) return std::nullopt;
      model.parameters[index] = parameters->at(name);
    }
    Folds folds;
    if (!all_plans(model, [&](StagePlan& plan) {
          return plan.take_parameters(context, model.parameters, folds);
        }))
      return std::nullopt;
    Printed printed = printed_;
    for (size_t i = 0; i < printed.literal_names.size(); ++i) {
      if (!printed.literal_names[i].empty())
        printed.graph.literals[i] = parameters->at(printed.literal_names[i]);
    }
    model.fingerprint = fingerprint_of(context, request, printed);
    return model;
  } catch (const Error& error) {
    if (is_interruption(error)) throw;
    return std::nullopt;  // it is another model, which does not take that length
  }
}

}  // namespace opdock::core
