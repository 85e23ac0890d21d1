// Fitting a kernel to a call: what it is asked about, and the conversions that its offer needs.
#pragma once

#include "registry/offers.hpp"
#include "registry/policy.hpp"
#include "registry/selection.hpp"

namespace opdock::registry {

// An offer, with what it takes to connect it to the call.
struct Candidate {
  const Kernel* kernel;
  KernelOffer offer;
  size_t standing;  // from the policy; the lowest wins, whatever the cost
  double cost_ns = 0;
  std::vector<Route> before{};
  std::vector<Route> after{};

  bool converts() const { return !before.empty() || !after.empty(); }
  // Null if it needs none.
  const Conversion* first_reorder() const;
};

std::string describe_reorder(const Conversion& conversion);

// It borrows a selection whose results are still those that the call requires, and the rule that
// decides the call, which may be null.
class Fitting {
 public:
  Fitting(const Selection& selection, const Rule* rule)
      : selection_(selection),
        call_(selection.key.call()),
        home_(selection.inference.device()),
        rule_(rule) {}

  // The operands as a kernel of `plugin` on `device` is asked about them.
  DescriptorList inputs_for(const Plugin& plugin, const Device* device) const;
  DescriptorList outputs_for(const Plugin& plugin, const Device* device) const;

  // The result that the caller gets from `output`.
  DescriptorRef delivered(size_t index, const DescriptorRef& output) const;
  // Sketches its routes, and works out its cost with them.
  void connect(Candidate& candidate, const od_machine& machine) const;
  // False if the rule asks for a layout of another rank.
  bool can_follow_rule() const;
  // Whether it takes the first operand in another layout than the rule's.
  bool breaks_rule(const KernelOffer& offer) const;

 private:
  bool uses_layout() const;
  DescriptorRef in_ruled_layout(const DescriptorRef& desc) const;

  const Selection& selection_;
  const Call& call_;
  const Device* home_;
  const Rule* rule_;
};

}  // namespace opdock::registry
