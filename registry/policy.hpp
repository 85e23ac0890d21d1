// What a policy file says. docs/policy.md describes each key.
#pragma once

#include <bitset>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "opdock/cpp/value.hpp"
#include "registry/descriptor.hpp"
#include "registry/scopes.hpp"

namespace opdock::registry {

enum class Permission { kAllow, kWarn, kError };

// What the policy lets a plan round to.
enum class Precision { kExact, kBFloat16, kInt8, kInt4 };

// The passes of planning a hybridized block, in the order of kPassNames.
enum class Pass {
  kDropDead,
  kPartition,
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

inline constexpr std::array kPassNames{"drop_dead",      "partition",   "rewrite_idioms",
                                       "push_slices",    "fold_scales", "narrow_weights",
                                       "fold_constants", "fuse",        "choose_layouts",
                                       "place_concats",  "reuse_memory"};

// A name or a path, with the place that gives it.
struct Mention {
  std::string name;
  std::string where;  // "policy.toml:12"
};

struct Rule {
  std::string where;

  // These are patterns. An empty list matches everything.
  std::vector<std::string> ops;
  std::vector<std::string> models;
  std::vector<std::string> blocks;
  std::vector<std::string> labels;
  std::string op_where;

  std::optional<DType> dtype;
  std::string layout;
  std::string device;
  std::optional<Shape> shape;  // OD_UNKNOWN matches any extent
  int64_t min_elements = 0;

  std::string backend;
  std::string kernel;
  std::string use_layout;
  bool is_optional = false;

  bool is_scoped() const { return !models.empty() || !blocks.empty() || !labels.empty(); }
  bool covers(std::string_view op) const;
  // `first` is the call's first operand, or null if it has none.
  bool matches(const Descriptor* first) const;
  // The same while the operand's layout is still open.
  bool may_match(const Descriptor* first) const;
};

using Rules = std::vector<const Rule*>;

// One key of [plugins.options.NAME].
struct PluginOption {
  Value value;  // with its key
  std::string where;
  std::string folder;  // that a relative path starts from; empty if the policy has no file
};
using PluginOptions = std::vector<PluginOption>;

// A policy before it is parsed.
struct PolicySource {
  // Throws if the file cannot be read, or if both are given. With neither it is empty.
  static PolicySource of(const char* file, const char* text);

  bool operator==(const PolicySource&) const = default;

  std::string name = "policy";
  std::string folder{};  // empty unless it is from a file
  std::string contents{};
};

struct Policy {
  std::vector<PolicySource> sources;  // the runtime's, and then perhaps a block's
  std::vector<Mention> paths;         // absolute
  std::vector<std::string> disable;
  std::vector<Mention> require;
  std::map<std::string, PluginOptions, std::less<>> options;
  std::vector<std::string> prefer;
  std::string prefer_where;
  std::vector<Mention> avoid;  // patterns of "backend/kernel"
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
  std::shared_ptr<Scopes> scopes;  // null unless some rule is scoped

  bool runs(Pass pass) const { return !disabled_passes[static_cast<size_t>(pass)]; }
  bool disables(std::string_view plugin) const;
  // Null unless `avoid` has the kernel.
  const Mention* avoids(std::string_view backend, std::string_view kernel) const;

  ScopeId scope_at(const Whereabouts& place) const {
    return scopes ? scopes->at(rules, place) : kNoScope;
  }
  // Those that might match a call of `op` there, in order.
  Rules rules_for(std::string_view op, ScopeId scope) const;
  bool has_scoped_rule_for(std::string_view op) const;
  bool has_rule_on_sizes() const {
    return std::ranges::any_of(
        rules, [](const Rule& rule) { return rule.shape || rule.min_elements > 0; });
  }
};

// The keys of `source` replace those of `base`, and its rules and paths come first. Errors give the
// file and the line.
Policy read_policy(const PolicySource& source, Policy base = {});

}  // namespace opdock::registry
