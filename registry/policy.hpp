// What a policy file says. docs/policy.md describes each key.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "registry/descriptor.hpp"

namespace opdock::registry {

enum class Permission { kAllow, kWarn, kError };

struct Rule {
  std::string where;  // "policy.toml:12"

  std::string op;
  std::string op_where;
  std::optional<DType> dtype;
  std::string layout;
  std::string device;
  std::optional<Shape> shape;  // OD_UNKNOWN matches any extent
  int64_t min_elements = 0;

  std::string backend;
  std::string kernel;
  std::string use_layout;

  // `first` is the call's first operand, or null if it has none.
  bool matches(std::string_view called, const Descriptor* first) const;
};

struct Policy {
  std::vector<std::string> paths;  // absolute
  std::vector<std::string> disable;
  std::vector<std::string> prefer;
  std::string prefer_where;
  Permission fallback = Permission::kAllow;
  Permission reorder = Permission::kAllow;
  int threads = 0;  // the pool's default
  int64_t cache_bytes = int64_t{1} << 30U;
  std::vector<Rule> rules;

  bool disables(std::string_view plugin) const;
};

// These throw errors that give the file and the line.
Policy read_policy_file(const std::string& path);
Policy read_policy_text(std::string_view contents);

}  // namespace opdock::registry
