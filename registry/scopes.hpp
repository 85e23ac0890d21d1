// Rules may be limited to a model, a block or a label. Places that the same such rules hold for
// form a scope, and calls carry only its number.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace opdock::registry {

struct Rule;

using ScopeId = uint32_t;
inline constexpr ScopeId kNoScope = 0;  // only the rules without such a limit hold

struct Whereabouts {
  std::string_view model;  // a file's path, or else the type of the outermost block
  std::string_view block;
  std::string_view label;
};

// For the rules of one policy. Thread-safe.
class Scopes {
 public:
  ScopeId at(std::span<const Rule> rules, const Whereabouts& place);
  // The indices of the limited rules that hold there, in order.
  std::vector<size_t> rules_of(ScopeId scope) const;

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::string, ScopeId> by_place_;
  std::map<std::vector<size_t>, ScopeId> by_rules_{{{}, kNoScope}};
  std::vector<std::vector<size_t>> rules_{1};
};

}  // namespace opdock::registry
