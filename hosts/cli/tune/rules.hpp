// The rules that the tuner writes, and the policy that it adds them to.
#pragma once

#include <filesystem>
#include <set>

#include "opdock/cpp/value.hpp"

namespace opdock::cli::tune {

// The calls that are tuned together: those of an operator that have the same first operand.
struct Site {
  std::string op;
  std::string dtype;
  Shape shape;
  // By which a rule finds them at any size. Without these, it goes by the shape.
  std::set<std::string> labels{};

  auto key() const { return std::tie(op, dtype, shape); }
  bool operator==(const Site& other) const { return key() == other.key(); }
  auto operator<=>(const Site& other) const { return key() <=> other.key(); }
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
  // An empty path stands for the default policy. The added rules are for that model and device.
  BasePolicy(const std::string& path, const Value& plugins, const std::filesystem::path& model,
             std::string device);

  // As the rules name it.
  const std::string& model() const { return model_; }

  // For od_runtime_configure, with `rules` added.
  std::string text_with(const std::vector<Rule>& rules) const;
  std::string text_without_fusion() const { return unfused_; }
  // For a file at `path`. It keeps the original's comments, unless its text cannot be reused.
  std::string file_with(const std::vector<Rule>& rules, const std::string& heading,
                        const std::filesystem::path& path) const;

 private:
  std::string text_of(const std::vector<Rule>& rules) const;

  std::string model_;
  std::string device_;
  std::filesystem::path folder_;
  std::string original_;
  std::string portable_;  // with absolute paths, and open to more [[rule]] tables
  std::string unfused_;
  bool has_relative_paths_ = false;
  bool has_inline_rules_ = false;
};

}  // namespace opdock::cli::tune
