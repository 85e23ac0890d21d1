#include "registry/policy.hpp"

namespace opdock::registry {

bool Rule::matches(std::string_view called, const Descriptor* first) const {
  return may_match(called, first) &&
         (layout.empty() || first->matches(Layout::parse(layout, first->rank())));
}

bool Rule::may_match(std::string_view called, const Descriptor* first) const {
  if (!op.empty() && op != called) return false;
  if (first == nullptr) {
    return !dtype && layout.empty() && device.empty() && !shape && min_elements == 0;
  }
  const auto fits = [](int64_t wanted, int64_t extent) {
    return wanted == OD_UNKNOWN || wanted == extent;
  };
  return dtype.value_or(first->dtype()) == first->dtype() &&
         (device.empty() || device == first->device()->name || device == first->device()->space) &&
         (!shape || std::ranges::equal(*shape, first->shape(), fits)) &&
         first->elements() >= min_elements;
}

bool Policy::has_rule_for(std::string_view op) const {
  return std::ranges::any_of(rules,
                             [&](const Rule& rule) { return rule.op.empty() || rule.op == op; });
}

bool Policy::lets_fuse(std::string_view backend, std::string_view op,
                       const Descriptor* first) const {
  for (const Rule& rule : rules) {
    if (!rule.may_match(op, first)) continue;
    if (rule.backend != backend || !rule.kernel.empty() || !rule.use_layout.empty()) return false;
    if (rule.layout.empty()) break;  // it is sure to match, so no later one can
  }
  return true;
}

bool Policy::disables(std::string_view plugin) const {
  return std::ranges::find(disable, plugin) != disable.end();
}

}  // namespace opdock::registry
