#include "core/base/json.hpp"

#include <nlohmann/json.hpp>

#include "registry/limits.hpp"

namespace opdock::core {
namespace {

using Json = nlohmann::json;

class Builder : public Json::json_sax_t {
 public:
  Value take() { return std::move(whole_); }

  bool null() override { return add({}); }
  bool boolean(bool flag) override { return add(flag); }
  bool number_integer(int64_t integer) override { return add(integer); }
  bool number_unsigned(uint64_t integer) override {
    return add(integer > INT64_MAX ? Value(static_cast<double>(integer)) : Value(integer));
  }
  bool number_float(double real, const std::string& /*spelling*/) override { return add(real); }
  bool string(std::string& string) override { return add(checked(string)); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }  // not in JSON text
  bool key(std::string& key) override {
    key_ = checked(key);
    return true;
  }
  bool start_object(size_t /*size*/) override { return open(Value::map()); }
  bool start_array(size_t /*size*/) override { return open(Value::list()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    const bool is_encoding = std::string_view(error.what()).find("UTF-8") != std::string_view::npos;
    fail(OD_BAD_FILE, "it is not valid JSON at byte ", position,
         is_encoding ? ", where a name or string is not UTF-8" : "");
  }

 private:
  static std::string checked(std::string& string) {
    if (string.find('\0') != std::string::npos) fail(OD_BAD_FILE, "a string holds a zero byte");
    return std::move(string);
  }

  bool add(Value value) {
    if (++count_ > kMostJsonValues) {
      fail(OD_BAD_FILE, "it has more than ", kMostJsonValues, " values");
    }
    if (open_.empty()) {
      whole_ = std::move(value);
    } else {
      open_.back().push_back(named(std::exchange(key_, ""), std::move(value)));
    }
    return true;
  }
  bool open(Value container) {
    if (std::ssize(open_) >= registry::kMaxValueNesting) {
      fail(OD_BAD_FILE, "it is nested more than ", registry::kMaxValueNesting, " deep");
    }
    open_.push_back(named(std::exchange(key_, ""), std::move(container)));
    return true;
  }
  bool close() {
    Value container = std::move(open_.back());
    open_.pop_back();
    key_ = container.key();
    return add(std::move(container));
  }

  std::vector<Value> open_;
  std::string key_;
  Value whole_;
  int64_t count_ = 0;
};

// Never an array: destroying one allocates, which ends the process if there is no memory.
std::string dump(const Json& leaf) {
  return leaf.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Value list_of(const auto& numbers) {
  return Value::list(std::vector<Value>(numbers.begin(), numbers.end()));
}

}  // namespace

int64_t count_json_values(const Value& value) {
  if (value.kind() == OD_INTS) return 1 + std::ssize(value.ints());
  if (value.kind() == OD_FLOATS) return 1 + std::ssize(value.reals());
  int64_t count = 1;
  if (value.kind() == OD_LIST || value.kind() == OD_MAP) {
    for (const Value& item : value.items()) count += count_json_values(item);
  }
  return count;
}

Value parse_json(std::string_view json) {
  Builder builder;
  Json::sax_parse(json, &builder);
  return builder.take();
}

std::string to_json(const Value& value) {
  if (value.kind() == OD_FLAG) return dump(value.flag());
  if (value.kind() == OD_INT) return dump(value.integer());
  if (value.kind() == OD_FLOAT) return dump(value.real());
  if (value.kind() == OD_STRING) return dump(value.string());
  if (value.kind() == OD_INTS) return to_json(list_of(value.ints()));
  if (value.kind() == OD_FLOATS) return to_json(list_of(value.reals()));
  if (value.is_none()) return "null";
  const bool is_map = value.kind() == OD_MAP;
  std::string json = is_map ? "{" : "[";
  for (const Value& item : value.items()) {
    json += text(json.size() > 1 ? "," : "", is_map ? dump(item.key()) + ':' : "", to_json(item));
  }
  return json + (is_map ? '}' : ']');
}

std::string escaped(const std::string& name) {
  // JSON lets DEL and the C1 controls, which start with C2, stand unless it is kept to ASCII.
  const bool has_others = name.find_first_of("\x7f\xc2") != std::string::npos;
  const std::string json = Json(name).dump(-1, ' ', has_others, Json::error_handler_t::replace);
  return json.substr(1, json.size() - 2);
}

}  // namespace opdock::core
