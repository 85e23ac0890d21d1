// A call as shape rules and kernels see it. It is valid during the callback that receives it.
#pragma once

#include "opdock/cpp/desc.hpp"

namespace opdock {

class Signature {
 public:
  explicit Signature(const od_signature* raw) : raw_(raw) {}

  std::string_view op() const { return raw_->op; }
  int input_count() const { return raw_->input_count; }
  int output_count() const { return raw_->output_count; }
  DescView input(int index) const { return raw_->inputs[index]; }
  DescView output(int index = 0) const { return raw_->outputs[index]; }
  const od_machine& machine() const { return *raw_->machine; }
  int threads() const { return machine().threads; }
  int64_t variant() const { return raw_->variant; }
  int64_t expected_runs() const {
    return raw_->struct_size > offsetof(od_signature, expected_runs) ? raw_->expected_runs : 0;
  }
  const od_signature* get() const { return raw_; }

  std::span<const od_value> attributes() const {
    return {raw_->attributes, static_cast<size_t>(raw_->attribute_count)};
  }
  // False for an attribute that was left out and has no default.
  bool has(std::string_view name) const { return find(name).kind != OD_NONE; }
  bool flag(std::string_view name) const { return find(name, OD_FLAG).as.integer != 0; }
  int64_t integer(std::string_view name) const { return find(name, OD_INT).as.integer; }
  double real(std::string_view name) const { return find(name, OD_FLOAT).as.real; }
  std::string_view string(std::string_view name) const { return find(name, OD_STRING).as.string; }
  Ints ints(std::string_view name) const {
    const od_value& value = find(name, OD_INTS);
    return {value.as.integers, static_cast<size_t>(value.count)};
  }
  Reals reals(std::string_view name) const {
    const od_value& value = find(name, OD_FLOATS);
    return {value.as.reals, static_cast<size_t>(value.count)};
  }

 private:
  const od_value& find(std::string_view name, std::optional<od_kind> kind = {}) const {
    for (const od_value& value : attributes()) {
      if (name == value.key && value.kind == kind.value_or(value.kind)) return value;
    }
    fail(OD_NOT_FOUND, op(), " has no attribute \"", name, "\" of the kind that was asked for");
  }

  const od_signature* raw_;
};

}  // namespace opdock
