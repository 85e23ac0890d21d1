#include "registry/candidate.hpp"

#include "registry/route.hpp"

namespace opdock::registry {

const Conversion* Candidate::first_reorder() const {
  for (const std::vector<Route>* routes : {&before, &after}) {
    for (const Route& route : *routes) {
      const auto found = std::ranges::find(route, Conversion::Kind::kReorder, &Conversion::kind);
      if (found != route.end()) return &*found;
    }
  }
  return nullptr;
}

std::string describe_reorder(const Conversion& conversion) {
  return text("a reorder of ", conversion.from->summary(),
              conversion.from->is_dense() ? "" : " (a view)", " to ", conversion.to->tag());
}

bool Fitting::uses_layout() const {
  return rule_ != nullptr && !rule_->use_layout.empty() && !call_.inputs.empty() &&
         call_.origin == Origin::kCaller;
}

bool Fitting::can_follow_rule() const {
  return !uses_layout() || Layout::parse(rule_->use_layout, call_.inputs[0]->rank()).rank() ==
                               call_.inputs[0]->rank();
}

DescriptorRef Fitting::in_ruled_layout(const DescriptorRef& desc) const {
  const Layout layout = Layout::parse(rule_->use_layout, desc->rank());
  if (layout.rank() != desc->rank()) {
    fail(OD_UNSUPPORTED, selection_.op().name, ": the rule at ", rule_->where, " asks for ",
         rule_->use_layout, ", but the operand is ", desc->summary());
  }
  if (desc->has_layout() && desc->matches(layout)) return desc;
  return Descriptor::make(Desc::dense(*desc, layout), desc->device());
}

DescriptorList Fitting::inputs_for(const Plugin& plugin, const Device* device) const {
  DescriptorList inputs;
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    DescriptorRef input = arriving(call_.inputs[i], selection_.inference.input_dtype(i), device);
    const bool foreign = input->is_opaque() && !plugin.owns_layout(input->opaque());
    inputs.push_back(foreign ? dense_like(*input, input->dtype(), device) : input);
  }
  if (uses_layout()) inputs[0] = in_ruled_layout(inputs[0]);
  return inputs;
}

DescriptorList Fitting::outputs_for(const Plugin& plugin, const Device* device) const {
  DescriptorList outputs = selection_.results;
  for (DescriptorRef& output : outputs) {
    if (!output->has_layout()) {
      if (device != home_) output = Descriptor::make(*output, device);
      if (uses_layout() && !output->is_dynamic() && output->rank() == call_.inputs[0]->rank()) {
        output = in_ruled_layout(output);
      }
    } else if (device != home_ || (output->is_opaque() && !plugin.owns_layout(output->opaque()))) {
      output = dense_like(*output, output->dtype(), device);
    }
  }
  return outputs;
}

DescriptorRef Fitting::delivered(size_t index, const DescriptorRef& output) const {
  const DescriptorRef& result = selection_.results[index];
  if (result->has_layout() || result->is_dynamic()) return result;
  const DescriptorRef home = arriving(output, output->dtype(), home_);
  return uses_layout() && home->rank() == call_.inputs[0]->rank() ? in_ruled_layout(home) : home;
}

void Fitting::connect(Candidate& candidate, const od_machine& machine) const {
  const KernelOffer& offer = candidate.offer;
  candidate.cost_ns = offer.cost_ns;
  for (size_t i = 0; i < offer.inputs.size(); ++i) {
    Route route = sketch_route(call_.inputs[i], offer.inputs[i], selection_.op().is_weight(i));
    if (route.empty()) continue;
    const bool paid_once = selection_.op().is_weight(i) && (call_.constant_weights >> i & 1U) != 0;
    if (!paid_once) candidate.cost_ns += estimate_ns(route, machine);
    candidate.before.resize(offer.inputs.size());
    candidate.before[i] = std::move(route);
  }
  for (size_t i = 0; i < offer.outputs.size(); ++i) {
    if (offer.outputs[i]->is_dynamic()) continue;
    Route route = sketch_route(offer.outputs[i], delivered(i, offer.outputs[i]), false);
    if (route.empty()) continue;
    candidate.cost_ns += estimate_ns(route, machine);
    candidate.after.resize(offer.outputs.size());
    candidate.after[i] = std::move(route);
  }
}

bool Fitting::breaks_rule(const KernelOffer& offer) const {
  return uses_layout() && in_ruled_layout(offer.inputs[0]) != offer.inputs[0];
}

}  // namespace opdock::registry
