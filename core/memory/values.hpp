// Owned C values.
#pragma once

#include "core/memory/tensor.hpp"

namespace opdock::core {

// See od_value_copy and od_value_clear. copy_value also checks what it copies.
od_value copy_value(const od_value& value);
void clear_value(od_value& value) noexcept;

// A tensor without a key, which is simply one reference to it. Most arguments and results are.
inline bool is_bare_tensor(const od_value& value) {
  return value.kind == OD_TENSOR && value.key == nullptr;
}

// A copy whose tensors are, depth first, those of `tensors`, which it takes. They may be null.
od_value copy_value(const od_value& value, Outputs tensors);

// Checks a value that lies `depth` containers deep, but not its items, which it gives.
std::span<const od_value> checked_items(const od_value& value, int depth);

inline bool is_container(od_kind kind) {
  return kind == OD_LIST || kind == OD_TUPLE || kind == OD_MAP;
}

// Whether there is an OD_OBJECT in these checked values.
bool holds_object(std::span<const od_value> values);

inline od_value tuple_of(std::span<const od_value> items) {
  return {nullptr, OD_TUPLE, static_cast<int32_t>(items.size()), {.items = items.data()}};
}

inline std::span<const od_value> items_of(const od_value& container) {
  return {container.as.items, static_cast<size_t>(container.count)};
}

class OwnedValue {
 public:
  explicit OwnedValue(od_value value = {}) : value_(value) {}
  OwnedValue(OwnedValue&& other) noexcept : value_(other.release()) {}
  OwnedValue& operator=(OwnedValue other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~OwnedValue() { clear_value(value_); }

  const od_value& get() const { return value_; }
  od_value* slot() { return &value_; }
  od_value release() { return std::exchange(value_, {}); }

 private:
  od_value value_;
};

inline od_value to_owned(const Value& value) { return copy_value(*LentValues(value).data()); }

inline Value checked_value(const od_value* value, const char* what) {
  return {od_get_api(), OwnedValue(copy_value(*given(value, what))).get()};
}

}  // namespace opdock::core
