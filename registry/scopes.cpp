#include "registry/scopes.hpp"

#include "registry/policy.hpp"
#include "registry/spelling.hpp"
#include "registry/wildcards.hpp"

namespace opdock::registry {
namespace {

// A host may make up a new label for every call.
constexpr size_t kMostKnownPlaces = 1U << 16U;

// By the whole path or any of its ends, with or without the extension.
bool names_model(std::span<const std::string> patterns, std::string_view path) {
  for (;; path.remove_prefix(path.find('/') + 1)) {
    if (matches_any(patterns, path) || matches_any(patterns, path.substr(0, path.rfind('.'))))
      return true;
    if (path.find('/') == std::string_view::npos) return false;
  }
}

// Exporters start their labels with a slash, which nobody would think of typing.
bool names_label(std::span<const std::string> patterns, std::string_view label) {
  return matches_any(patterns, trimmed(label)) ||
         (label.starts_with('/') && matches_any(patterns, label.substr(1)));
}

bool holds_at(const Rule& rule, const Whereabouts& place) {
  return (rule.models.empty() || (!place.model.empty() && names_model(rule.models, place.model))) &&
         (rule.blocks.empty() || matches_within(rule.blocks, place.block, '.')) &&
         (rule.labels.empty() || names_label(rule.labels, place.label));
}

}  // namespace

ScopeId Scopes::at(std::span<const Rule> rules, const Whereabouts& place) {
  std::string key = text(place.model, '\0', place.block, '\0', place.label);
  const std::lock_guard lock(mutex_);
  if (const auto known = by_place_.find(key); known != by_place_.end()) return known->second;
  std::vector<size_t> holding;
  for (size_t i = 0; i < rules.size(); ++i) {
    if (rules[i].is_scoped() && holds_at(rules[i], place)) holding.push_back(i);
  }
  if (!by_rules_.contains(holding)) {
    rules_.push_back(holding);
    by_rules_.emplace(holding, static_cast<ScopeId>(rules_.size() - 1));
  }
  if (by_place_.size() == kMostKnownPlaces) by_place_.clear();
  return by_place_[std::move(key)] = by_rules_[holding];
}

std::vector<size_t> Scopes::rules_of(ScopeId scope) const {
  const std::lock_guard lock(mutex_);
  return rules_[scope < rules_.size() ? scope : kNoScope];
}

}  // namespace opdock::registry
