// What a policy file says. docs/policy.md describes each key.
#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <vector>

#include "registry/descriptor.hpp"

namespace opdock::registry {

enum class Permission { kAllow, kWarn, kError };

// What the policy lets a plan round to.
enum class Precision { kExact, kBFloat16, kInt8, kInt4 };

// The passes of planning a hybridized block, in the order of kPassNames.
enum class Pass {
  kDropDead,
  kRewriteIdioms,
  kPushSlices,
  kFoldScales,
  kNarrowWeights,
  kFoldConstants,
  kFuse,
  kChooseLayouts,
  kPlaceConcats,
  kReuseMemory
};

inline constexpr std::array kPassNames{
    "drop_dead",      "rewrite_idioms", "push_slices",    "fold_scales",   "narrow_weights",
    "fold_constants", "fuse",           "choose_layouts", "place_concats", "reuse_memory"};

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
  // The same while the operand's layout is still open.
  bool may_match(std::string_view called, const Descriptor* first) const;
};

struct Policy {
  std::vector<std::string> paths;  // absolute
  std::vector<std::string> disable;
  std::vector<std::string> prefer;
  std::string prefer_where;
  Permission fallback = Permission::kAllow;
  Permission reorder = Permission::kAllow;
  std::string pool;  // empty for the default
  std::string pool_where;
  int threads = 0;  // the pool's default
  int64_t cache_bytes = int64_t{1} << 30U;
  int64_t limit_bytes = INT64_MAX;
  std::bitset<kPassNames.size()> disabled_passes;
  bool replay = false;
  Precision weights = Precision::kExact;
  Precision compute = Precision::kExact;
  std::vector<Rule> rules;

  bool runs(Pass pass) const { return !disabled_passes[static_cast<size_t>(pass)]; }
  // Whether a rule might match some call of `op`.
  bool has_rule_for(std::string_view op) const;
  bool has_rule_on_sizes() const {
    return std::ranges::any_of(
        rules, [](const Rule& rule) { return rule.shape || rule.min_elements > 0; });
  }
  // Whether `backend` may make a call part of a fused one: any rule that may come to decide the
  // call names that backend, and asks for nothing more.
  bool lets_fuse(std::string_view backend, std::string_view op, const Descriptor* first) const;
  bool disables(std::string_view plugin) const;
};

// These throw errors that give the file and the line.
Policy read_policy_file(const std::string& path);
Policy read_policy_text(std::string_view contents);

}  // namespace opdock::registry
