// Deciding how one call runs: docs/policy.md gives the order in which things are tried.
#pragma once

#include "registry/dispatcher.hpp"

namespace opdock::registry {

SelectionRef make_selection(Dispatcher& dispatcher, const Call& call);

// One way to run a call, for a caller that weighs many calls together.
struct Option {
  std::vector<DescriptorRef> results;
  double cost_ns = 0;    // with conversions
  double kernel_ns = 0;  // without
  size_t standing = 0;   // under the policy: lower is better
  std::string_view backend{};
  uint32_t flags = 0;          // the offer's
  const Rule* rule = nullptr;  // that decides the call
};

// The offers on the operands' device that have the best standing, cheapest first. It prepares and
// caches nothing. There are none for a call that decomposes or falls off its device.
std::vector<Option> list_options(Dispatcher& dispatcher, const Call& call);

// For a call like that of `precedent`, but of another size: the same kernel, with the same packed
// weights. Null if it declines. No cache keeps it, since it follows from more than the call.
SelectionRef reselect(Dispatcher& dispatcher, const Call& call, const Selection& precedent);

}  // namespace opdock::registry
