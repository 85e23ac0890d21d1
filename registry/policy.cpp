#include "registry/policy.hpp"

#include "registry/wildcards.hpp"

namespace opdock::registry {

bool Rule::covers(std::string_view op) const { return ops.empty() || matches_any(ops, op); }

bool Rule::matches(const Descriptor* first) const {
  return may_match(first) &&
         (layout.empty() || first->matches(Layout::parse(layout, first->rank())));
}

bool Rule::may_match(const Descriptor* first) const {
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

bool Policy::disables(std::string_view plugin) const {
  return std::ranges::find(disable, plugin) != disable.end();
}

const Mention* Policy::avoids(std::string_view backend, std::string_view kernel) const {
  const auto found = std::ranges::find_if(avoid, [&](const Mention& pattern) {
    return matches(pattern.name, text(backend, '/', kernel));
  });
  return found != avoid.end() ? &*found : nullptr;
}

Rules Policy::rules_for(std::string_view op, ScopeId scope) const {
  const std::vector<size_t> holding = scopes ? scopes->rules_of(scope) : std::vector<size_t>();
  Rules found;
  for (size_t i = 0; i < rules.size(); ++i) {
    if ((!rules[i].is_scoped() || std::ranges::binary_search(holding, i)) && rules[i].covers(op))
      found.push_back(&rules[i]);
  }
  return found;
}

bool Policy::has_scoped_rule_for(std::string_view op) const {
  return scopes && std::ranges::any_of(rules, [&](const Rule& rule) {
           return rule.is_scoped() && rule.covers(op);
         });
}

}  // namespace opdock::registry
