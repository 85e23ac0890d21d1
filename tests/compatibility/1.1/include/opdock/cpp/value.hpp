// Nested values: the arguments and results of blocks, attributes, and reports.
#pragma once

#include "opdock/cpp/tensor.hpp"

namespace opdock {

class Value {
 public:
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Value(std::nullptr_t) {}
  template <std::same_as<bool> Flag>  // so that no pointer passes for one
  Value(Flag flag) : kind_(OD_FLAG), integer_(flag ? 1 : 0) {}
  template <std::integral Integer>
  requires(!std::same_as<Integer, bool>) Value(Integer integer)
      : kind_(OD_INT), integer_(static_cast<int64_t>(integer)) {}
  Value(double real) : kind_(OD_FLOAT), real_(real) {}
  Value(std::string string) : kind_(OD_STRING), string_(std::move(string)) {}
  Value(std::string_view string) : Value(std::string(string)) {}
  Value(const char* string) : Value(std::string(string)) {}
  Value(Ints ints) : kind_(OD_INTS), ints_(ints.begin(), ints.end()) {}
  Value(const Shape& ints) : Value(Ints(ints)) {}
  Value(Reals reals) : kind_(OD_FLOATS), reals_(reals.begin(), reals.end()) {}
  Value(const std::vector<double>& reals) : Value(Reals(reals)) {}
  Value(Tensor tensor) : kind_(OD_TENSOR), tensor_(std::move(tensor)) {}
  // NOLINTEND(google-explicit-constructor)

  // A deep copy of a C value.
  Value(const od_api* api, const od_value& raw)
      : kind_(raw.kind), key_(raw.key != nullptr ? raw.key : "") {
    if (kind_ > OD_OBJECT) fail(OD_UNSUPPORTED, "these headers know no value of kind ", kind_);
    if (kind_ == OD_FLAG || kind_ == OD_INT) integer_ = raw.as.integer;
    if (kind_ == OD_FLOAT) real_ = raw.as.real;
    if (kind_ == OD_STRING) string_ = raw.as.string;
    if (kind_ == OD_INTS) ints_.assign(raw.as.integers, raw.as.integers + raw.count);
    if (kind_ == OD_FLOATS) reals_.assign(raw.as.reals, raw.as.reals + raw.count);
    if (kind_ == OD_OBJECT) object_ = raw.as.object;
    if (kind_ == OD_TENSOR) tensor_ = Tensor::retained(api, raw.as.tensor);
    for (int i = 0; is_container() && i < raw.count; ++i) items_.emplace_back(api, raw.as.items[i]);
  }

  // Calls fill(&raw), a C function that gives an owned value.
  template <class Fill>
  static Value made_by(const od_api* api, Fill&& fill) {
    od_value raw{};
    check(api, fill(&raw));
    const std::unique_ptr<od_value, void (*)(od_value*)> owner(&raw, api->value_clear);
    return {api, raw};
  }

  static Value list(std::vector<Value> items = {}) { return container(OD_LIST, std::move(items)); }
  static Value tuple(std::vector<Value> items = {}) {
    return container(OD_TUPLE, std::move(items));
  }
  // Each item is made by `named`.
  static Value map(std::vector<Value> items = {}) { return container(OD_MAP, std::move(items)); }

  od_kind kind() const { return kind_; }
  bool is_none() const { return kind_ == OD_NONE; }
  bool is_tensor() const { return kind_ == OD_TENSOR; }
  bool is_container() const { return kind_ == OD_LIST || kind_ == OD_TUPLE || kind_ == OD_MAP; }
  const std::string& key() const { return key_; }

  // These throw OD_WRONG_TYPE for a value of another kind. An integer also serves as a real.
  bool flag() const { return as(OD_FLAG).integer_ != 0; }
  int64_t integer() const { return as(OD_INT).integer_; }
  double real() const {
    return kind_ == OD_INT ? static_cast<double>(integer_) : as(OD_FLOAT).real_;
  }
  const std::string& string() const { return as(OD_STRING).string_; }
  const Shape& ints() const { return as(OD_INTS).ints_; }
  const std::vector<double>& reals() const { return as(OD_FLOATS).reals_; }
  const Tensor& tensor() const { return as(OD_TENSOR).tensor_; }
  void* object() const { return as(OD_OBJECT).object_; }
  const std::vector<Value>& items() const { return is_container() ? items_ : as(OD_LIST).items_; }

  const Value* find(std::string_view key) const {
    const auto found = std::ranges::find(items(), key, &Value::key_);
    return found == items_.end() ? nullptr : &*found;
  }
  const Value& operator[](std::string_view key) const {
    const Value* found = find(key);
    if (found == nullptr) fail(OD_NOT_FOUND, "there is no value named \"", key, "\"");
    return *found;
  }
  const Value& operator[](size_t index) const {
    if (index >= items().size()) {
      fail(OD_OUT_OF_RANGE, "there is no value at position ", index, " of ", items_.size());
    }
    return items_[index];
  }

  void push_back(Value item) {
    static_cast<void>(items());
    items_.push_back(std::move(item));
  }

  static std::string_view name_of_kind(od_kind kind) {
    // clang-format off
    static constexpr std::array kNames{
        "none", "a flag", "an integer", "a float", "a string", "a list of integers",
        "a list of floats", "a tensor", "a list", "a tuple", "a map", "an object of the host's"};
    // clang-format on
    return kind < kNames.size() ? kNames[kind] : "a value of an unknown kind";
  }

  friend Value named(std::string key, Value value);

 private:
  static Value container(od_kind kind, std::vector<Value> items) {
    Value value;
    value.kind_ = kind;
    value.items_ = std::move(items);
    return value;
  }

  const Value& as(od_kind kind) const {
    if (kind_ != kind) {
      fail(OD_WRONG_TYPE, key_, key_.empty() ? "" : ": ", "expected ", name_of_kind(kind),
           ", but got ", name_of_kind(kind_));
    }
    return *this;
  }

  od_kind kind_ = OD_NONE;
  int64_t integer_ = 0;
  double real_ = 0;
  void* object_ = nullptr;
  std::string key_;
  std::string string_;
  Shape ints_;
  std::vector<double> reals_;
  Tensor tensor_;
  std::vector<Value> items_;
};

// A map entry, a keyword argument or an attribute.
inline Value named(std::string key, Value value) {
  value.key_ = std::move(key);
  return value;
}

// The C form of some values, which must outlive it.
class LentValues {
 public:
  explicit LentValues(std::span<const Value> values) { lend(values, false); }
  explicit LentValues(const Value& value) : LentValues(std::span(&value, 1)) {}
  LentValues(LentValues&&) = default;
  LentValues& operator=(LentValues&&) = default;

  const od_value* data() const { return levels_.front().data(); }
  int32_t size() const { return static_cast<int32_t>(levels_.front().size()); }

 private:
  const od_value* lend(std::span<const Value> values, bool all_keyed) {
    od_value* level = levels_.emplace_back(values.size()).data();
    for (size_t i = 0; i < values.size(); ++i) {
      const Value& value = values[i];
      od_value& raw = level[i];
      raw.key = all_keyed || !value.key().empty() ? value.key().c_str() : nullptr;
      raw.kind = value.kind();
      if (raw.kind == OD_FLAG) raw.as.integer = value.flag() ? 1 : 0;
      if (raw.kind == OD_INT) raw.as.integer = value.integer();
      if (raw.kind == OD_FLOAT) raw.as.real = value.real();
      if (raw.kind == OD_STRING) raw.as.string = value.string().c_str();
      if (raw.kind == OD_TENSOR) raw.as.tensor = value.tensor().get();
      if (raw.kind == OD_OBJECT) raw.as.object = value.object();
      if (raw.kind == OD_INTS) {
        raw.count = static_cast<int32_t>(value.ints().size());
        raw.as.integers = value.ints().data();
      }
      if (raw.kind == OD_FLOATS) {
        raw.count = static_cast<int32_t>(value.reals().size());
        raw.as.reals = value.reals().data();
      }
      if (value.is_container()) {
        raw.count = static_cast<int32_t>(value.items().size());
        raw.as.items = lend(value.items(), raw.kind == OD_MAP);
      }
    }
    return level;
  }

  std::vector<std::vector<od_value>> levels_;
};

}  // namespace opdock
