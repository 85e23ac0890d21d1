// An optimizer's rule and settings. Its state is the trainer's.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::core {

class Optimizer {
 public:
  // "sgd" or "adamw", with its default settings.
  explicit Optimizer(std::string_view name);

  // Sets those in the map, or throws and sets none.
  void configure(const Value& settings);

  const std::string& name() const { return name_; }
  Value settings() const;

  const char* op() const { return is_sgd() ? "sgd_update" : "adamw_update"; }
  // The names of the tensors that the operator keeps for each parameter.
  std::span<const std::string_view> moments() const;
  // Its last operand, for a parameter's step number `step`, from 1.
  std::vector<double> operand(int64_t step) const;

 private:
  enum class Range { kNotNegative, kPositive, kFraction, kFlag };
  struct Setting {
    const char* name;
    double value;
    Range range;
  };

  bool is_sgd() const { return name_ == "sgd"; }
  static double checked(const Value& given, Range range);

  std::string name_;
  std::vector<Setting> settings_;  // in the operator's order
};

}  // namespace opdock::core
