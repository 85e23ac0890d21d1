// An optimizer's rule and settings, with its schedule and its groups. Its state is the trainer's.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::core {

class Optimizer {
 public:
  // "sgd", "adam" or "adamw", with its default settings.
  explicit Optimizer(std::string_view name);

  // Sets those in the map, or throws and sets none.
  void configure(const Value& settings);
  // Throws if a group names none of these parameters.
  void check_groups(std::span<const std::string> paths) const;

  const std::string& name() const { return name_; }
  // Those that only clip or schedule are left out while they do nothing.
  Value settings() const;
  double setting(std::string_view name) const;

  // With the settings of the first group that has the parameter, and no groups.
  Optimizer of_parameter(std::string_view path) const;

  const char* op() const { return is_sgd() ? "sgd_update" : "adamw_update"; }
  // The names of the tensors that the operator keeps for each parameter.
  std::span<const std::string_view> moments() const;
  // The share of the parameter that is added to its gradient before the operator sees that.
  double gradient_decay() const { return name_ == "adam" ? setting("weight_decay") : 0; }
  // The learning rate once the trainer has taken so many steps.
  double rate_after(int64_t steps) const;
  // The operator's last operand then, for a parameter whose own step has that number, from 1.
  std::vector<double> operand(int64_t steps, int64_t own_step) const;

 private:
  enum class Range { kNotNegative, kPositive, kFraction, kFlag, kCount };
  struct Setting {
    std::string_view name;
    double value;
    Range range;
  };

  bool is_sgd() const { return name_ == "sgd"; }
  static double checked(const Value& given, Range range);
  void set(const Value& given);
  void set_group(const Value& given);
  Optimizer with(const Value& group) const;

  std::string name_;
  std::vector<Setting> settings_;  // the operator's first, in its order
  size_t operand_count_;
  std::vector<Value> groups_;  // maps of settings, whose keys are their patterns
};

}  // namespace opdock::core
