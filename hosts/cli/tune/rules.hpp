// The rules that the tuner writes, and the policy that it adds them to.
#pragma once

#include <filesystem>

#include "opdock/cpp/desc.hpp"

namespace opdock::cli::tune {

// The calls that one rule matches: an operator, and its first operand.
struct Site {
  std::string op;
  std::string dtype;
  Shape shape;

  auto operator<=>(const Site&) const = default;  // NOLINT(modernize-use-nullptr)
};

// A rule's action. All but the backend may be empty.
struct Choice {
  std::string backend;
  std::string kernel{};
  std::string layout{};

  auto operator<=>(const Choice&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Rule {
  Site site;
  Choice choice;
  std::string comment{};
};

// Its own rules come first, so the added ones never override them.
class BasePolicy {
 public:
  // An empty path stands for the default policy.
  explicit BasePolicy(const std::string& path);

  // For od_runtime_configure, with `rules` added.
  std::string text_with(const std::vector<Rule>& rules) const;
  std::string text_without_fusion() const { return unfused_; }
  // For a file at `path`. It keeps the original's comments, unless its text cannot be reused.
  std::string file_with(const std::vector<Rule>& rules, const std::string& heading,
                        const std::filesystem::path& path) const;

 private:
  std::filesystem::path folder_;
  std::string original_;
  std::string portable_;  // with absolute paths, and open to more [[rule]] tables
  std::string unfused_;
  bool has_relative_paths_ = false;
  bool has_inline_rules_ = false;
};

}  // namespace opdock::cli::tune
