#include "core/training/optimizer.hpp"

#include <cmath>

#include "registry/spelling.hpp"

namespace opdock::core {
namespace {

constexpr size_t kMomentum = 2;

}  // namespace

Optimizer::Optimizer(std::string_view name) : name_(name) {
  if (is_sgd()) {
    settings_ = {{"lr", 1e-3, Range::kNotNegative},
                 {"weight_decay", 0, Range::kNotNegative},
                 {"momentum", 0, Range::kNotNegative},
                 {"nesterov", 0, Range::kFlag}};
  } else if (name == "adamw") {
    settings_ = {{"lr", 1e-3, Range::kNotNegative},
                 {"weight_decay", 1e-2, Range::kNotNegative},
                 {"beta1", 0.9, Range::kFraction},
                 {"beta2", 0.999, Range::kFraction},
                 {"eps", 1e-8, Range::kPositive}};
  } else {
    fail(OD_NOT_FOUND, "there is no optimizer \"", name, '"',
         registry::suggestion(name, std::vector<std::string>{"sgd", "adamw"}));
  }
}

double Optimizer::checked(const Value& given, Range range) {
  if (range == Range::kFlag && given.kind() == OD_FLAG) return given.flag() ? 1 : 0;
  const double value = given.real();
  const auto require = [&](bool holds, const char* rule) {
    if (!holds) fail(OD_INVALID_ARGUMENT, given.key(), " is ", value, ", but must be ", rule);
  };
  require(std::isfinite(value), "finite");
  if (range == Range::kFlag) require(value == 0 || value == 1, "true or false");
  if (range == Range::kFraction) require(value >= 0 && value < 1, "at least 0 and less than 1");
  if (range == Range::kPositive) require(value > 0, "more than 0");
  require(value >= 0, "0 or more");
  return value;
}

void Optimizer::configure(const Value& settings) {
  std::vector<Setting> changed = settings_;
  for (const Value& given : settings.items()) {
    const auto found = std::ranges::find(changed, given.key(), &Setting::name);
    if (found == changed.end()) {
      std::vector<std::string> names(changed.size());
      std::ranges::transform(changed, names.begin(), &Setting::name);
      fail(OD_INVALID_ARGUMENT, name_, " has no setting \"", given.key(), '"',
           registry::suggestion(given.key(), names));
    }
    found->value = checked(given, found->range);
  }
  if (is_sgd() && changed.back().value != 0 && changed[kMomentum].value == 0) {
    fail(OD_INVALID_ARGUMENT, "nesterov needs a momentum of more than 0");
  }
  settings_ = std::move(changed);
}

Value Optimizer::settings() const {
  Value map = Value::map();
  for (const Setting& setting : settings_) {
    const bool is_flag = setting.range == Range::kFlag;
    map.push_back(named(setting.name, is_flag ? Value(setting.value != 0) : Value(setting.value)));
  }
  return map;
}

std::span<const std::string_view> Optimizer::moments() const {
  static constexpr std::array<std::string_view, 3> kNames{"velocity", "mean", "variance"};
  if (!is_sgd()) return std::span(kNames).last(2);
  return std::span(kNames).first(settings_[kMomentum].value != 0 ? 1 : 0);
}

std::vector<double> Optimizer::operand(int64_t step) const {
  std::vector<double> values;
  values.reserve(settings_.size() + 1);
  for (const Setting& setting : settings_) values.push_back(setting.value);
  if (!is_sgd()) values.push_back(static_cast<double>(step));
  return values;
}

}  // namespace opdock::core
