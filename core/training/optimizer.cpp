#include "core/training/optimizer.hpp"

#include <cmath>
#include <numbers>

#include "registry/spelling.hpp"
#include "registry/wildcards.hpp"

namespace opdock::core {
namespace {

// A pattern names a parameter, or a block above it.
bool group_has(const Value& group, std::string_view path) {
  return registry::matches(group.key(), path) || registry::matches(group.key() + ".*", path);
}

}  // namespace

Optimizer::Optimizer(std::string_view name) : name_(name) {
  if (is_sgd()) {
    settings_ = {{"lr", 1e-3, Range::kNotNegative},
                 {"weight_decay", 0, Range::kNotNegative},
                 {"momentum", 0, Range::kNotNegative},
                 {"nesterov", 0, Range::kFlag}};
  } else if (name == "adam" || name == "adamw") {
    settings_ = {{"lr", 1e-3, Range::kNotNegative},
                 {"weight_decay", name == "adam" ? 0 : 1e-2, Range::kNotNegative},
                 {"beta1", 0.9, Range::kFraction},
                 {"beta2", 0.999, Range::kFraction},
                 {"eps", 1e-8, Range::kPositive}};
  } else {
    fail(OD_NOT_FOUND, "there is no optimizer \"", name, '"',
         registry::suggestion(name, std::vector<std::string>{"sgd", "adam", "adamw"}));
  }
  operand_count_ = settings_.size();
  for (const char* count : {"warmup_steps", "cosine_steps"})
    settings_.push_back({count, 0, Range::kCount});
  for (const char* bound : {"min_lr", "clip_norm", "clip_value"})
    settings_.push_back({bound, 0, Range::kNotNegative});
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
  if (range == Range::kCount)
    require(value == std::floor(value) && value < 0x1p53, "a count of steps");
  require(value >= 0, "0 or more");
  return value;
}

void Optimizer::set(const Value& given) {
  const auto found = std::ranges::find(settings_, given.key(), &Setting::name);
  if (found == settings_.end()) {
    std::vector<std::string> names;
    for (const Setting& setting : settings_) names.emplace_back(setting.name);
    fail(OD_INVALID_ARGUMENT, name_, " has no setting \"", given.key(), '"',
         registry::suggestion(given.key(), names));
  }
  found->value = checked(given, found->range);
}

// It amends the group that has its pattern, if there is one. None removes that.
void Optimizer::set_group(const Value& given) {
  auto known = std::ranges::find(groups_, given.key(), &Value::key);
  if (given.is_none()) {
    if (known != groups_.end()) groups_.erase(known);
    return;
  }
  if (given.kind() != OD_MAP)
    fail(OD_WRONG_TYPE, "group \"", given.key(), "\" must be a map of settings, not ",
         Value::name_of_kind(given.kind()));
  if (given.find("clip_norm") != nullptr)
    fail(OD_INVALID_ARGUMENT, "group \"", given.key(),
         "\" has clip_norm, which is of all gradients together");
  if (known == groups_.end()) known = groups_.insert(known, Value::map());
  Value merged = named(given.key(), Value::map());
  for (const Value& old : known->items()) {
    if (given.find(old.key()) == nullptr) merged.push_back(old);
  }
  for (const Value& fresh : given.items()) merged.push_back(fresh);
  *known = std::move(merged);
}

Optimizer Optimizer::with(const Value& group) const {
  Optimizer own = *this;
  own.groups_.clear();
  for (const Value& given : group.items()) own.set(given);
  if (is_sgd() && own.setting("nesterov") != 0 && own.setting("momentum") == 0)
    fail(OD_INVALID_ARGUMENT, "nesterov needs a momentum of more than 0");
  return own;
}

void Optimizer::configure(const Value& settings) {
  Optimizer changed = *this;
  for (const Value& given : settings.items()) {
    if (given.key() != "groups") {
      changed.set(given);
    } else if (given.kind() != OD_MAP) {
      fail(OD_WRONG_TYPE, "groups must map patterns to settings, but is ",
           Value::name_of_kind(given.kind()));
    } else {
      for (const Value& group : given.items()) changed.set_group(group);
    }
  }
  changed.with(Value::map());
  for (const Value& group : changed.groups_) changed.with(group);
  *this = std::move(changed);
}

void Optimizer::check_groups(std::span<const std::string> paths) const {
  for (const Value& group : groups_) {
    if (std::ranges::any_of(paths, [&](const std::string& path) { return group_has(group, path); }))
      continue;
    fail(OD_NOT_FOUND, "group \"", group.key(), "\" has no parameter",
         registry::suggestion(group.key(), std::vector(paths.begin(), paths.end())));
  }
}

Optimizer Optimizer::of_parameter(std::string_view path) const {
  const auto group =
      std::ranges::find_if(groups_, [&](const Value& one) { return group_has(one, path); });
  return with(group != groups_.end() ? *group : Value::map());
}

double Optimizer::setting(std::string_view name) const {
  return std::ranges::find(settings_, name, &Setting::name)->value;
}

Value Optimizer::settings() const {
  Value map = Value::map();
  for (size_t index = 0; const auto& [name, value, range] : settings_) {
    if (index++ >= operand_count_ && value == 0) continue;
    map.push_back(named(std::string(name), range == Range::kFlag ? Value(value != 0)
                                           : range == Range::kCount
                                               ? Value(static_cast<int64_t>(value))
                                               : Value(value)));
  }
  if (!groups_.empty()) map.push_back(named("groups", Value::map(groups_)));
  return map;
}

std::span<const std::string_view> Optimizer::moments() const {
  static constexpr std::array<std::string_view, 3> kNames{"velocity", "mean", "variance"};
  if (!is_sgd()) return std::span(kNames).last(2);
  return std::span(kNames).first(setting("momentum") != 0 ? 1 : 0);
}

double Optimizer::rate_after(int64_t steps) const {
  const double rate = setting("lr");
  const double warmup = setting("warmup_steps");
  const double cosine = setting("cosine_steps");
  const auto done = static_cast<double>(steps);
  if (done < warmup) return rate * (done + 1) / warmup;
  if (cosine == 0) return rate;
  const double share =
      (1 + std::cos(std::numbers::pi * std::min(done - warmup, cosine) / cosine)) / 2;
  return std::lerp(std::min(setting("min_lr"), rate), rate, share);
}

std::vector<double> Optimizer::operand(int64_t steps, int64_t own_step) const {
  std::vector<double> values{rate_after(steps), setting("weight_decay") - gradient_decay()};
  for (size_t i = values.size(); i < operand_count_; ++i) values.push_back(settings_[i].value);
  if (!is_sgd()) values.push_back(static_cast<double>(own_step));
  return values;
}

}  // namespace opdock::core
