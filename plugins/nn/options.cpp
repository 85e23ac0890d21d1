#include "nn/options.hpp"

#include <cmath>
#include <sstream>

namespace opdock::nn {
namespace {

std::string shown(double number) {
  std::ostringstream stream;
  stream << number;
  return stream.str();
}

std::string shown(const Value& value) {
  if (value.kind() == OD_INT) return text(value.integer());
  if (value.kind() == OD_FLOAT) return "the float " + shown(value.real());
  if (value.kind() == OD_STRING) return text('"', value.string(), '"');
  if (value.kind() == OD_INTS) return text(value.ints());
  if (value.kind() != OD_LIST && value.kind() != OD_TUPLE) {
    return std::string(Value::name_of_kind(value.kind()));
  }
  std::string items;
  for (const Value& item : value.items()) items += (items.empty() ? "" : ", ") + shown(item);
  return text('(', items, ')');
}

// Empty unless it is an integer or a list of them.
Shape integers_in(const Value& value) {
  if (value.kind() == OD_INT) return {value.integer()};
  if (value.kind() == OD_INTS) return value.ints();
  if (value.kind() != OD_LIST && value.kind() != OD_TUPLE) return {};
  Shape integers;
  for (const Value& item : value.items()) {
    if (item.kind() != OD_INT) return {};
    integers.push_back(item.integer());
  }
  return integers;
}

}  // namespace

std::string listed(const Names& names) {
  std::string list;
  for (const std::string_view name : names) list += text(list.empty() ? "" : ", ", name);
  return list;
}

Options::Options(const std::string& type, const Value& given, const Names& valid)
    : type_(type), given_(given), valid_(valid) {
  for (const Value& option : given.items()) {
    if (std::ranges::find(valid, option.key()) == valid.end()) {
      fail(OD_INVALID_ARGUMENT, type, ": there is no option \"", option.key(), "\"; ",
           valid.empty() ? "it takes none" : "the options are " + listed(valid));
    }
    if (given.find(option.key()) != &option) {
      fail(OD_INVALID_ARGUMENT, type, ": option \"", option.key(), "\" is given twice");
    }
  }
}

void Options::refuse(std::string_view name, const std::string& expected) const {
  const Value* value = find(name);
  fail(OD_INVALID_ARGUMENT, type_, ": option \"", name, "\" is ",
       value != nullptr ? shown(*value) : "missing", ", but must be ", expected,
       "; the options are ", listed(valid_));
}

const Value* Options::find(std::string_view name) const {
  return is_none(name) ? nullptr : given_.find(name);
}

bool Options::is_none(std::string_view name) const {
  const Value* value = given_.find(name);
  return value != nullptr && value->is_none();
}

bool Options::flag(std::string_view name, bool fallback) const {
  const Value* value = find(name);
  if (value == nullptr) return fallback;
  if (value->kind() != OD_FLAG) refuse(name, "true or false");
  return value->flag();
}

int64_t Options::integer(std::string_view name, std::optional<int64_t> fallback) const {
  const Value* value = find(name);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || value->kind() != OD_INT) refuse(name, "an integer");
  return value->integer();
}

int64_t Options::size(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t size = integer(name, fallback);
  if (size < 1 && find(name) != nullptr) refuse(name, "at least 1");
  return size;
}

double Options::real(std::string_view name, double fallback) const {
  const Value* value = find(name);
  if (value == nullptr) return fallback;
  if ((value->kind() != OD_INT && value->kind() != OD_FLOAT) || !std::isfinite(value->real())) {
    refuse(name, "a finite number");
  }
  return value->real();
}

double Options::real(std::string_view name, double fallback, double least, double most) const {
  const double number = real(name, fallback);
  if (number < least || number > most) {
    refuse(name, std::isinf(most) ? text("at least ", shown(least))
                                  : text("from ", shown(least), " to ", shown(most)));
  }
  return number;
}

Shape Options::integers(std::string_view name, int64_t least, std::optional<Shape> fallback) const {
  const Value* value = find(name);
  if (value == nullptr && fallback) return *fallback;
  Shape integers = value != nullptr ? integers_in(*value) : Shape();
  if (integers.empty() || std::ranges::min(integers) < least) {
    refuse(name, text("an integer of at least ", least, ", or a list of them"));
  }
  return integers;
}

std::string_view Options::choice(std::string_view name, const Names& choices) const {
  const Value* value = find(name);
  if (value == nullptr) return choices.front();
  for (const std::string_view candidate : choices) {
    if (value->kind() == OD_STRING && value->string() == candidate) return candidate;
  }
  refuse(name, "one of " + listed(choices));
}

DType Options::dtype() const {
  const std::string_view name = choice("dtype", {"float32", "float64", "float16", "bfloat16"});
  return dtype_named(name).value_or(DType::kFloat32);
}

}  // namespace opdock::nn
