// What a policy's [plugins.options.NAME] gives one plugin, and the keys that the plugin declares.
#pragma once

#include <deque>

#include "registry/policy.hpp"

namespace opdock::registry {

class DeclaredOptions {
 public:
  struct Key {
    std::string name;
    std::string summary;
    od_kind kind;
    bool is_path;
  };

  explicit DeclaredOptions(PluginOptions given) : given_(std::move(given)) {}

  // See od_register_option. Throws only for a mistake of the plugin's.
  const od_value* declare(const od_option_def* foreign);
  // Throws the policy's first mistake: a key that is not declared, or a value of another kind.
  void check(std::string_view plugin, const PluginOptions& options) const;

  // Whether the plugin would get the same from `other`.
  bool are(const PluginOptions& other) const;
  const std::vector<Key>& keys() const { return keys_; }
  // Those that are set, as the plugin got them.
  const std::deque<Value>& values() const { return values_; }

 private:
  PluginOptions given_;
  std::vector<Key> keys_;
  std::deque<Value> values_;
  std::deque<LentValues> lent_;
};

}  // namespace opdock::registry
