// The options that a block is made with. One that is none counts as left out.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::nn {

using Names = std::vector<std::string_view>;

std::string listed(const Names& names);

class Options {
 public:
  // Borrows its arguments, and refuses an option that is not among `valid`.
  Options(const std::string& type, const Value& given, const Names& valid);

  const std::string& type() const { return type_; }
  const Value* find(std::string_view name) const;
  // Whether the caller gave a none, for the rare option where that means something.
  bool is_none(std::string_view name) const;

  // Without a fallback, the option is required.
  bool flag(std::string_view name, bool fallback) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  // At least 1.
  int64_t size(std::string_view name, std::optional<int64_t> fallback = {}) const;
  double real(std::string_view name, double fallback) const;
  double real(std::string_view name, double fallback, double least, double most) const;
  // One integer or several, none below `least`.
  Shape integers(std::string_view name, int64_t least, std::optional<Shape> fallback = {}) const;
  // The first of `choices` is the default.
  std::string_view choice(std::string_view name, const Names& choices) const;
  // Of the parameters.
  DType dtype() const;

  [[noreturn]] void refuse(std::string_view name, const std::string& expected) const;

 private:
  const std::string& type_;
  const Value& given_;
  const Names& valid_;
};

}  // namespace opdock::nn
